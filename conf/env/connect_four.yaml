# PettingZoo's Connect Four, against env.opponent (the games extra)
defaults:
  - pettingzoo

name: connect_four
id: pettingzoo.classic.connect_four_v3
