# Pendulum-v1
defaults:
  - gym

name: pendulum
id: Pendulum-v1
