# Acrobot-v1
defaults:
  - gym

name: acrobot
id: Acrobot-v1
