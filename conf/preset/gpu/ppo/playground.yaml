steps: 6e7
env:
  num_envs: 4096
eval:
  episodes: 100
