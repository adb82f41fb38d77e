steps: 7e5
threads: 1
env:
  num_envs: 256
  pool_size: 3
  pool_every: 5e3
eval:
  episodes: 200
  every: 1.75e5
encoder:
  kind: grid
  channels: [64]
  kernel_sizes: [4] # One kernel spans any line of four.
  units: 256
algo:
  n_steps: 8
  n_minibatches: 8
  n_epochs: 4
  learning_rate: 3e-3
  gamma: 0.6 # A quick win and a slow loss are worth far more, which teaches tactics first.
  gae_lambda: 0.1
  clip_range: 0.4
  ent_coef: 0.3 # With less, both players repeat a few openings and never learn to block.

by_network:
  mlp:
    network:
      hidden_sizes: [] # The heads read the encoder's last layer.
