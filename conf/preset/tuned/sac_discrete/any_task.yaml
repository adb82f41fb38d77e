eval:
  budget: null # Its updates cost so much more than its steps that evaluation is cheap.
by_network:
  mlp:
    network:
      hidden_sizes: [128, 128]
      activation: relu
