# Stable-Baselines3's DQN: Discrete actions
defaults:
  - /schema/algo/dqn@_here_
