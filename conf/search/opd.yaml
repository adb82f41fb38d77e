# hydra/sweeper=optuna searches these, unless the command sweeps a key of its own.
algo.learning_rate: tag(log, interval(1e-4, 1e-2))
algo.gae_lambda: choice(0.8, 0.9, 0.95, 1.0)
algo.ent_coef: tag(log, interval(1e-5, 3e-2))
algo.distillation_weight: tag(log, interval(1e-3, 1.0))
algo.teacher_share: interval(0.2, 0.6)
algo.n_epochs: range(2, 10)
