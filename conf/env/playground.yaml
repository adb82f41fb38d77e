# A task of MuJoCo Playground (the playground extra): give env.id
defaults:
  - /schema/env/playground@_here_

name: playground
