steps: 2.4e6
threads: 1
env:
  num_envs: 32
algo:
  n_steps: 64
  n_minibatches: 8
  n_epochs: 3
  learning_rate: 2e-3
  ent_coef: 0.02 # With less, some seeds of Breakout stop improving near a return of 8.

by_network:
  mlp:
    network:
      hidden_sizes: [] # The heads read the encoder's last layer.
