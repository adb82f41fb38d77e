# Stable-Baselines3's DDPG: Box actions
defaults:
  - /schema/algo/ddpg@_here_
