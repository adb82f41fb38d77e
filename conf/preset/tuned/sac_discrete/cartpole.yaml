steps: 1e5
threads: 1
env:
  num_envs: 16
algo:
  ent_coef: 0.1
  learning_rate: 2e-3
