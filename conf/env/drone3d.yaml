# A quadrotor holds a target in gusty wind (default)
defaults:
  - /schema/env/drone3d@_here_

name: drone3d
