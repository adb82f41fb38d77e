steps: 4e5
env:
  num_envs: 32
eval:
  episodes: 5
algo:
  gamma: 0.99
  gae_lambda: 0.9
  target_entropy: 0 # With less entropy, the agent settles on a poor gait.
