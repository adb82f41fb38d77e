# Walker2d-v5 (the mujoco extra)
defaults:
  - gym

name: walker2d
id: Walker2d-v5
