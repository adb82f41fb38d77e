# Long short-term memory
defaults:
  - /schema/network/lstm@_here_
