# These are the defaults of mmai/trictrac. Its 1,000 games hold about as many decisions as `steps`.
# The masks and the entropy target are ours.
steps: 4e4
env:
  num_envs: 1
  opponent: random_go
  point_reward: 0.1
  hole_reward: 0
  win_reward: 100
algo:
  learning_rate: 1e-3
  lr_schedule: constant
  gamma: 0.999
  tau: 0.005
  batch_size: 32
  buffer_size: 4096
  learning_starts: 32
  max_grad_norm: null
  max_grad_value: 100
  ent_coef: 0.02
  target_entropy_share: 0.3
  normalize_observation: false

by_network:
  mlp:
    network:
      hidden_sizes: [256, 256]
      activation: relu
