steps: 3e5
threads: 1
env:
  num_envs: 256
  pool_size: 6
  pool_every: 1.5e4
eval:
  episodes: 200
  every: 1e5
encoder:
  kind: grid
  channels: [64]
  kernel_sizes: [4] # One kernel spans any line of four.
  units: 128
algo:
  n_steps: 8
  n_minibatches: 8
  n_epochs: 3
  learning_rate: 2e-3
  gamma: 0.9
  gae_lambda: 0.7
  ent_coef: 0.03

by_network:
  mlp:
    network:
      hidden_sizes: [] # The heads read the encoder's last layer.
