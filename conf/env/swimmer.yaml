# Swimmer-v5 (the mujoco extra)
defaults:
  - gym

name: swimmer
id: Swimmer-v5
