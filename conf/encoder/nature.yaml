# The Nature DQN's CNN, for pictures of 36x36 or more
defaults:
  - /schema/encoder/nature@_here_
