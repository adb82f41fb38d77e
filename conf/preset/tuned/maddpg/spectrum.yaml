steps: 2.5e5
env:
  num_envs: 256
eval:
  episodes: 200
algo:
  gamma: 0.5 # an action reaches the future only through the previous system QoE
  learning_starts: 5000
  gradient_steps: 8
