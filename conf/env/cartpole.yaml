# CartPole-v1
defaults:
  - gym

name: cartpole
id: CartPole-v1
