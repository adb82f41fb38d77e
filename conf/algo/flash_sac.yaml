# Soft actor-critic that learns from few samples, for bounded continuous actions
defaults:
  - /schema/algo/flash_sac@_here_
