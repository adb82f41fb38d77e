# A task of mjlab (the mjlab extra): give env.id
defaults:
  - /schema/env/mjlab@_here_

name: mjlab
