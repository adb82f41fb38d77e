# Relative entropy pathwise policy optimisation, for bounded continuous actions
defaults:
  - /schema/algo/reppo@_here_
  - override /network@_global_.network: normed_mlp

by_task: # Rollouts are short, so staggering lets each one meet every stage of an episode.
  gym:
    stagger: true
