# Stable-Baselines3's PPO
defaults:
  - /schema/algo/sb3_ppo@_here_
