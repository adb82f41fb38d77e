# Proximal policy optimisation, with any network
defaults:
  - /schema/algo/ppo@_here_
