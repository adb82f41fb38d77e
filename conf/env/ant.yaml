# Ant-v5 (the mujoco extra)
defaults:
  - gym

name: ant
id: Ant-v5
