eval:
  budget: null # Its updates cost so much more than its steps that evaluation is cheap.
# These are SB3's own layer sizes for this algorithm.
by_network:
  mlp:
    network:
      hidden_sizes: [400, 300]
      activation: relu
