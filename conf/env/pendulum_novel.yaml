# Pendulum-v1 with its velocity hidden
defaults:
  - gym

name: pendulum_novel
id: Pendulum-v1
hidden_entries: [2]
