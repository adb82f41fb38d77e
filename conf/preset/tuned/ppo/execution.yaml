default_network: opd
steps: 1.4e5
threads: 1
env:
  num_envs: 256
eval:
  episodes: 2000
  every: 4e4 # Ten evaluations would take a quarter of the run.
algo:
  n_steps: 8
  n_minibatches: 4
  n_epochs: 3
  gamma: 1.0
  gae_lambda: 0.9
  clip_range: 0.3
  ent_coef: 0.01
  vf_coef: 1.0
  learning_rate: 2e-3
  normalize_observation: false # The task standardises its own observations.
