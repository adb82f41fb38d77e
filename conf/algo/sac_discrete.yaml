# Soft actor-critic for discrete actions, masked or not
defaults:
  - /schema/algo/sac_discrete@_here_
