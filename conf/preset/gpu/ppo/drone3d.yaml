# A step of the drones is some hundreds of small kernels, so it costs the same for thousands.
steps: 2.5e7
env:
  num_envs: 8192
eval:
  episodes: 100
  every: 1e7
checkpoint:
  every: 1e7
algo:
  n_steps: 32
  preferred_length: 8
  n_minibatches: 8
  n_epochs: 3
  gamma: 0.98
  gae_lambda: 0.97
  ent_coef: 0.003
  learning_rate: 1e-2
  log_std_init: -0.7
  critic: mlp

by_network:
  ltc:
    network:
      slowest: 1
    algo:
      gamma: 0.97
      gae_lambda: 0.95
      ent_coef: 0.01
