# These are the authors' settings for a simulator on a GPU.
steps: 5e7
env:
  num_envs: 1024
algo:
  batch_size: 2048
  buffer_size: 1e7
  learning_starts: 1e5
  gradient_steps: 2
  n_steps: 3
  learning_rate: 3e-4
  lr_schedule: cosine
  lr_floor: 0.5
  gamma: 0.99
  tau: 0.01
  train_freq: 1
  normalize_observation: false
  actor_width: 128
  critic_width: 256
  blocks: 2
  residual: true
  bins: 101
  rescale_norms: true
  restart_sums: true
  least_log_std: -10

by_network:
  mlp:
    network:
      hidden_sizes: []
