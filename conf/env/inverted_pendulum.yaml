# InvertedPendulum-v5 (the mujoco extra)
defaults:
  - gym

name: inverted_pendulum
id: InvertedPendulum-v5
