# The quadrotor follows a moving path in gusty wind
defaults:
  - /schema/env/drone_track@_here_

name: drone_track
