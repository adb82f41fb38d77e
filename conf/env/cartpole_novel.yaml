# CartPole-v1 with its velocities hidden
defaults:
  - gym

name: cartpole_novel
id: CartPole-v1
hidden_entries: [1, 3]
