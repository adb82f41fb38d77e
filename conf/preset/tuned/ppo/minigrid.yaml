steps: 8e4
threads: 1
env:
  num_envs: 16
algo:
  n_steps: 64
  n_minibatches: 4
  n_epochs: 4
  learning_rate: 1e-3
  ent_coef: 0.01

by_network:
  mlp:
    network:
      hidden_sizes: [] # The heads read the encoder's last layer.
