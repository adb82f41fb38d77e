# PPO with network=cfc
defaults:
  - ppo
  - override /network@_global_.network: cfc
