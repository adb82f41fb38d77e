# The CNN of version 0.1.0, which stored runs keep
defaults:
  - /schema/encoder/strided@_here_
