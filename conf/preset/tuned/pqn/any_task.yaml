default_network: normed_mlp # PQN needs the layer norm to be stable without a target network.
env:
  num_envs: 128

by_network:
  normed_mlp:
    network:
      width: 128
      norm: layer
      activation: relu
