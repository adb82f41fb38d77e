# LunarLander-v3 (the box2d extra)
defaults:
  - gym

name: lunarlander
id: LunarLander-v3
