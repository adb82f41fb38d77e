# Any Gymnasium VectorEnv, VecEnv of SB3 or rsl_rl, or Isaac Lab env: give env.id=MODULE:FUNCTION
defaults:
  - /schema/env/vector@_here_

name: vector
