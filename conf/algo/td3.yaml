# Stable-Baselines3's TD3: Box actions
defaults:
  - /schema/algo/td3@_here_
