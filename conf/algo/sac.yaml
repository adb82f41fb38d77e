# Stable-Baselines3's SAC: Box actions
defaults:
  - /schema/algo/sac@_here_
