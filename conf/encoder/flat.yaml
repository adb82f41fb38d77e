# No CNN: everything is one standardised vector
defaults:
  - /schema/encoder/flat@_here_
