# hydra/sweeper=optuna searches these, unless the command sweeps a key of its own.
algo.learning_rate: tag(log, interval(3e-4, 5e-3))
algo.gamma: choice(0.95, 0.98, 0.99, 0.995)
algo.n_steps: choice(1, 2, 3, 5)
algo.tau: tag(log, interval(0.005, 0.05))
algo.target_std: interval(0.05, 0.3)
