# Grand Trictrac, against env.opponent
defaults:
  - /schema/env/trictrac@_here_

name: trictrac
