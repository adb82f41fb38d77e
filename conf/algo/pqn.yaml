# Q-learning on rollouts, with no replay buffer or target network: Discrete actions
defaults:
  - /schema/algo/pqn@_here_
