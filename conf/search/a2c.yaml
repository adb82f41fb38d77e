# hydra/sweeper=optuna searches these, unless the command sweeps a key of its own.
algo.learning_rate: tag(log, interval(1e-4, 5e-3))
algo.gamma: choice(0.9, 0.95, 0.98, 0.99, 0.995)
algo.gae_lambda: choice(0.8, 0.9, 0.95, 1.0)
algo.ent_coef: tag(log, interval(1e-5, 3e-2))
