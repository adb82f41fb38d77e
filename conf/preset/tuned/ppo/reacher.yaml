steps: 3e5
threads: 1
env:
  num_envs: 16
eval:
  episodes: 5
algo:
  n_steps: 128
  n_minibatches: 8
  n_epochs: 8
  gamma: 0.9
  learning_rate: 1e-3
  log_std_init: -1.5
  critic: mlp
