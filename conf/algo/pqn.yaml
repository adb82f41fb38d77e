# Q-learning on rollouts, with no replay and no target network: Discrete actions
defaults:
  - /schema/algo/pqn@_here_
