# SB3's own layer sizes for this algorithm.
by_network:
  mlp:
    network:
      hidden_sizes: [64, 64]
      activation: relu
