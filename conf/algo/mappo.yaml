# Multi-agent PPO, whose critics see the whole team
defaults:
  - ppo

team_critic: joint
