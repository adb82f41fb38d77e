# Reacher-v5 (the mujoco extra)
defaults:
  - gym

name: reacher
id: Reacher-v5
