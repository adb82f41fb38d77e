steps: 1e6
threads: 1
env:
  num_envs: 16
eval:
  episodes: 5
algo:
  n_steps: 128
  n_minibatches: 8
  n_epochs: 8
  gamma: 0.99
  learning_rate: 5e-4
  log_std_init: -1.0
  critic: mlp
