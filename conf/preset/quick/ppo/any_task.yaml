env:
  num_envs: 256
algo:
  n_steps: 12
  n_epochs: 4
  learning_rate: 5e-3
