# hydra/sweeper=optuna searches these, unless the command sweeps a key of its own.
algo.learning_rate: tag(log, interval(1e-4, 1e-2))
algo.critic_learning_rate: tag(log, interval(3e-4, 1e-2))
algo.gamma: choice(0.5, 0.8, 0.9, 0.95, 0.99)
algo.tau: tag(log, interval(2e-3, 0.1))
algo.batch_size: choice(64, 128, 256, 512)
algo.noise_sigma: interval(0.1, 0.6)
