# PPO with network=ltc (default)
defaults:
  - ppo
  - override /network@_global_.network: ltc
