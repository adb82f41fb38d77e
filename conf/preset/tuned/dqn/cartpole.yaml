steps: 5e4
threads: 1
env:
  num_envs: 1
algo:
  learning_rate: 2.3e-3
  batch_size: 64
  buffer_size: 1e5
  learning_starts: 1000
  train_freq: 256
  gradient_steps: 128
  target_update_interval: 10
  exploration_fraction: 0.16
  exploration_final_eps: 0.04

by_network:
  mlp:
    network:
      hidden_sizes: [256, 256]
