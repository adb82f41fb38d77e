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
  gamma: 0.9999
  gae_lambda: 0.98
  learning_rate: 5e-4
  log_std_init: -0.5
  critic: mlp
