# A new quadrotor in each episode, of which the policy is told nothing
defaults:
  - /schema/env/drone_any@_here_

name: drone_any
