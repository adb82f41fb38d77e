# Gated recurrent unit
defaults:
  - /schema/network/gru@_here_
