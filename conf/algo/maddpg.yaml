# Multi-agent DDPG with joint critics
defaults:
  - /schema/algo/maddpg@_here_
