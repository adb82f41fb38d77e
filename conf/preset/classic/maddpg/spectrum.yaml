# This has the large critics of an Independent DDPG baseline, and one update for every two steps.
steps: 15000
env:
  num_envs: 2
eval:
  episodes: 200
algo:
  critic_sizes: [512, 512, 256]
  learning_rate: 3e-4
  critic_learning_rate: 1e-3
  lr_schedule: constant
  gamma: 0.5
  batch_size: 128
  buffer_size: 15000
  max_grad_norm: null
  normalize_observation: false

by_network:
  mlp:
    network:
      activation: relu
