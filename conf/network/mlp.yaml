# Feed-forward layers
defaults:
  - /schema/network/mlp@_here_
