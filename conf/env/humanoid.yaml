# Humanoid-v5 (the mujoco extra)
defaults:
  - gym

name: humanoid
id: Humanoid-v5
