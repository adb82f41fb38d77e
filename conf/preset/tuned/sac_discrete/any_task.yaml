by_network:
  mlp:
    network:
      hidden_sizes: [128, 128]
      activation: relu
