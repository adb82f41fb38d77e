# hydra/sweeper=optuna searches these, unless the command sweeps a key of its own.
algo.learning_rate: tag(log, interval(2e-4, 1e-2))
algo.gamma: choice(0.9, 0.95, 0.98, 0.99)
algo.gae_lambda: choice(0.8, 0.9, 0.95)
algo.target_kl: tag(log, interval(0.02, 0.3))
algo.target_entropy: interval(-1.0, 0.0)
algo.n_epochs: range(2, 10)
algo.n_minibatches: choice(2, 4, 8, 16)
