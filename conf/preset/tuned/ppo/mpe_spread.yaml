steps: 1.2e5
threads: 1
env:
  num_envs: 32
eval:
  episodes: 128
  every: 6e4
algo:
  n_steps: 25
  n_minibatches: 4
  n_epochs: 6
  learning_rate: 2e-3
  gamma: 0.9
  gae_lambda: 0.8
  ent_coef: 0.01
