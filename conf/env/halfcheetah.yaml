# HalfCheetah-v5 (the mujoco extra)
defaults:
  - gym

name: halfcheetah
id: HalfCheetah-v5
