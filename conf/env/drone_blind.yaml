# The drone of env=drone3d with its velocity hidden, so that a policy needs memory
defaults:
  - drone3d

name: drone_blind
hide_velocity: true
