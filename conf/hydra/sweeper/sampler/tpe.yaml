# A key that is null keeps Optuna's own default.
_target_: optuna.samplers.TPESampler
seed: null
n_startup_trials: null
n_ei_candidates: null
multivariate: null
consider_prior: null
prior_weight: null
consider_magic_clip: null
consider_endpoints: null
warn_independent_sampling: null
