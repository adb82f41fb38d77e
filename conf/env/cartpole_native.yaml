# CartPole-v1 in Gymnasium's own vector form
defaults:
  - gym

name: cartpole_native
id: CartPole-v1
vectorize: native
