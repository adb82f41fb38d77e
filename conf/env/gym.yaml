# Any Gymnasium task: give env.id
defaults:
  - /schema/env/gym@_here_

name: gym
