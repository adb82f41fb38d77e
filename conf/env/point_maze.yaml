# PointMaze_UMaze-v3, a goal task with a sparse reward (the robotics extra)
defaults:
  - gym

name: point_maze
id: PointMaze_UMaze-v3
info_metrics: [success]
