# These are the authors' settings for a simulator on a CPU. The learner still wants a GPU.
steps: 1e6
env:
  num_envs: 1
algo:
  batch_size: 512
  buffer_size: 1e6
  learning_starts: 1e4
  gradient_steps: 1
  n_steps: 1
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
