steps: 2e6
threads: 1
env:
  num_envs: 16
eval:
  episodes: 5
algo:
  n_steps: 128
  n_minibatches: 8
  n_epochs: 8
  gamma: 0.98
  gae_lambda: 0.9
  learning_rate: 3e-4
  log_std_init: -1.5
  critic: mlp
