# hydra/sweeper=optuna searches these, unless the command sweeps a key of its own.
algo.learning_rate: tag(log, interval(1e-4, 5e-3))
algo.gamma: choice(0.9, 0.95, 0.98, 0.99, 0.995)
algo.tau: tag(log, interval(2e-3, 0.05))
algo.batch_size: choice(64, 128, 256, 512)
