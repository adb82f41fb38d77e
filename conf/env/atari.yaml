# An Atari game of ale-py: give env.id, such as Pong
defaults:
  - /schema/env/atari@_here_

name: atari
num_envs: 8
