steps: 1.5e5
env:
  num_envs: 32
eval:
  episodes: 64
algo:
  gamma: 0.9
  learning_starts: 5000
  gradient_steps: 2
