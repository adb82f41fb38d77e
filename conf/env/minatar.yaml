# A MinAtar game, Breakout unless env.id names another (the minatar extra)
defaults:
  - gym

name: minatar
id: MinAtar/Breakout-v1
