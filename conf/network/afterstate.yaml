# Scores the board that each legal play leads to (board games)
defaults:
  - /schema/network/afterstate@_here_
