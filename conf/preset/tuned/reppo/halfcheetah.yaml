steps: 3e5
env:
  num_envs: 32
eval:
  episodes: 5
algo:
  n_steps: 64
  n_minibatches: 8
  n_epochs: 8
  gamma: 0.98
  learning_rate: 1e-3

by_network:
  normed_mlp:
    network:
      width: 128
