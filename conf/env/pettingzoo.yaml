# Any PettingZoo parallel task with continuous actions: give env.id
defaults:
  - /schema/env/pettingzoo@_here_

name: pettingzoo
