steps: 1e5
threads: 1
env:
  num_envs: 16
algo:
  n_steps: 32
  n_minibatches: 2
  n_epochs: 6
  learning_rate: 1e-3
