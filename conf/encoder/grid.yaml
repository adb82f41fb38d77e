# One small convolution, for grids such as MiniGrid's and MinAtar's
defaults:
  - /schema/encoder/grid@_here_
