# Independent DDPG: maddpg with local critics
defaults:
  - maddpg

critic: local
