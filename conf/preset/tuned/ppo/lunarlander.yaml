steps: 1e6
threads: 1
env:
  num_envs: 32
algo:
  n_steps: 128
  batch_size: 512
  n_epochs: 4
  gamma: 0.999
  gae_lambda: 0.98
  ent_coef: 0.01
