# Feed-forward blocks, each with a norm
defaults:
  - /schema/network/normed_mlp@_here_
