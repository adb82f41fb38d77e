# Three agents cover three landmarks (the mpe extra)
defaults:
  - pettingzoo

name: mpe_spread
id: mpe2.simple_spread_v4
kwargs:
  continuous_actions: true
