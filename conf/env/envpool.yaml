# A task of EnvPool (the envpool extra): give env.id
defaults:
  - /schema/env/envpool@_here_

name: envpool
