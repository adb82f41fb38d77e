# Any Gymnasium VectorEnv or SB3 VecEnv: give env.id=MODULE:FUNCTION
defaults:
  - /schema/env/vector@_here_

name: vector
