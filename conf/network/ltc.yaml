# Liquid time-constant neurons on a sparse wiring
defaults:
  - /schema/network/ltc@_here_
