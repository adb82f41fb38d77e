steps: 2e4
threads: 1
env:
  num_envs: 4
algo:
  learning_rate: 2e-3
  gamma: 0.98
  batch_size: 128
  tau: 0.01
  learning_starts: 1000
  action_noise: 0.2

by_network:
  mlp:
    network:
      hidden_sizes: [64, 64]
