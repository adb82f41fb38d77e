steps: 1e6
threads: 1
env:
  num_envs: 32
eval:
  episodes: 32
algo:
  n_steps: 128
  # With fewer updates and an entropy bonus, some seeds land but never cut the engines.
  n_minibatches: 8
  n_epochs: 8
  gamma: 0.995
  gae_lambda: 0.98
  critic: mlp
