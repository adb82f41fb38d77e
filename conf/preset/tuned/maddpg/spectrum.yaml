steps: 1.5e5
env:
  num_envs: 128
eval:
  episodes: 200
  every: 3e4
algo:
  gamma: 0.5 # An action affects later steps only through the previous system QoE.
  learning_starts: 5000
  gradient_steps: 4
  critic_learning_rate: 5e-3
  logit_penalty: 0.01 # With less, both agents get stuck asking for everything.
  normalize_observation: false # The task scales them, and keeps the fading small on purpose.
