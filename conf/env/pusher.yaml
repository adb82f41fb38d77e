# Pusher-v5 (the mujoco extra)
defaults:
  - gym

name: pusher
id: Pusher-v5
