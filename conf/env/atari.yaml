# An Atari game (the atari extra): give env.id, such as Pong
defaults:
  - /schema/env/atari@_here_

name: atari
