# Stable-Baselines3's A2C
defaults:
  - /schema/algo/a2c@_here_
