# Hopper-v5 (the mujoco extra)
defaults:
  - gym

name: hopper
id: Hopper-v5
