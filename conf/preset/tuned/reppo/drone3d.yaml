steps: 1e6
env:
  num_envs: 128
eval:
  episodes: 100
algo:
  n_minibatches: 8
  n_epochs: 4
  gamma: 0.98
  learning_rate: 3e-3
