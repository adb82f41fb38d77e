steps: 1e7
env:
  num_envs: 32
eval:
  episodes: 5
algo:
  n_steps: 128
  n_minibatches: 8
  n_epochs: 5
  gamma: 0.98
  gae_lambda: 0.9
  learning_rate: 1e-4
  log_std_init: -1.0

by_network:
  mlp:
    network:
      hidden_sizes: [256, 256]
      activation: relu
