# PPO with network=lstm
defaults:
  - ppo
  - override /network@_global_.network: lstm
