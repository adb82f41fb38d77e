steps: 1e6
threads: 1
env:
  num_envs: 32
eval:
  episodes: 32
algo:
  n_steps: 128
  n_minibatches: 4
  n_epochs: 4
  gamma: 0.995
  gae_lambda: 0.98
  ent_coef: 0.003
  critic: mlp
