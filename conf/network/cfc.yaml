# Closed-form continuous-time cell
defaults:
  - /schema/network/cfc@_here_
