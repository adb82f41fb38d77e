# hydra/sweeper=optuna searches these, unless the command sweeps a key of its own.
algo.learning_rate: tag(log, interval(1e-4, 1e-2))
algo.gamma: choice(0.9, 0.95, 0.98, 0.99, 0.995)
algo.q_lambda: interval(0.3, 0.95)
algo.final_epsilon: tag(log, interval(0.005, 0.2))
algo.exploration_fraction: interval(0.05, 0.5)
algo.n_epochs: range(1, 6)
