steps: 1e6
env:
  num_envs: 128
eval:
  episodes: 64
algo: # Steps are cheap here, so there are only two updates for each step of all the envs.
  train_freq: 1
  gradient_steps: 2
  batch_size: 256
  learning_starts: 1e4
  gamma: 0.97
