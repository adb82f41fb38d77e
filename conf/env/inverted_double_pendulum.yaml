# InvertedDoublePendulum-v5 (the mujoco extra)
defaults:
  - gym

name: inverted_double_pendulum
id: InvertedDoublePendulum-v5
