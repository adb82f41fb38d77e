# hydra/sweeper=optuna searches these, unless the command sweeps a key of its own.
algo.learning_rate: tag(log, interval(1e-4, 5e-3))
algo.gamma: choice(0.9, 0.95, 0.98, 0.99, 0.995)
algo.tau: tag(log, interval(2e-3, 0.1))
algo.batch_size: choice(64, 128, 256, 512)
algo.ent_coef: tag(log, interval(0.01, 1.0))
algo.target_entropy_share: interval(0.1, 0.8)
