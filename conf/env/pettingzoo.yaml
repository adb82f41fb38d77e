# Any PettingZoo team, or game of two players who take turns: give env.id
defaults:
  - /schema/env/pettingzoo@_here_

name: pettingzoo
