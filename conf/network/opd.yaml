# Reads an order's bars and private state, for env=execution
defaults:
  - /schema/network/opd@_here_
