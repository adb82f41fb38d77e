# Two agents share subcarriers and power
defaults:
  - /schema/env/spectrum@_here_

name: spectrum
