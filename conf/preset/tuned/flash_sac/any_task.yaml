steps: 1e5
threads: 1
env:
  num_envs: 4
eval:
  episodes: 8
by_network:
  mlp:
    network:
      hidden_sizes: [] # The algorithm's own blocks follow the network.
