steps: 5.6e4
env:
  num_envs: 16
eval:
  every: 8000
algo:
  gamma: 0.95
