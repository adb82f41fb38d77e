threads: 1
by_network:
  mlp:
    network:
      activation: relu
