steps: 1e7
threads: 2 # A minibatch is too small to share among more threads.
env:
  num_envs: 512
eval:
  episodes: 100
algo:
  n_steps: 32
  n_minibatches: 8
  n_epochs: 3
  gamma: 0.97
  gae_lambda: 0.95
  ent_coef: 0.003
  learning_rate: 1e-2
  log_std_init: -0.7
  critic: mlp

by_network:
  ltc:
    network:
      slowest: 1
    algo:
      preferred_length: 8
