steps: 1e5
threads: 1
env:
  num_envs: 16
algo:
  n_steps: 64
  n_minibatches: 4
  n_epochs: 10
  gamma: 0.95
  gae_lambda: 0.9
  learning_rate: 3e-3
  critic: mlp
