# A MiniGrid task, DoorKey-5x5 unless env.id names another (the minigrid extra)
defaults:
  - gym

name: minigrid
id: MiniGrid-DoorKey-5x5-v0
