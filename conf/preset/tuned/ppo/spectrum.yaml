steps: 5e5
threads: 1
env:
  num_envs: 256
eval:
  episodes: 200
algo:
  n_steps: 16
  n_epochs: 4
  gamma: 0.5 # An action affects later steps only through the previous system QoE.
  gae_lambda: 0.5
  learning_rate: 3e-3
  normalize_observation: false # The task scales them, and keeps the fading small on purpose.
