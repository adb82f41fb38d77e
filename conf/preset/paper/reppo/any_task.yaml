# These are the authors' defaults, except for the value range, which they set for each task.
steps: 5e7
env:
  num_envs: 1024
algo:
  n_steps: 128
  n_minibatches: 128
  n_epochs: 4
  learning_rate: 3e-4
  lr_schedule: constant
  gamma: 0.99
  bins: 151

by_network:
  normed_mlp:
    network:
      width: 512
