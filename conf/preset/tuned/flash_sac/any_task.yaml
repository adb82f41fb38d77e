steps: 1e5
threads: 1
env:
  num_envs: 1
eval:
  episodes: 10
by_network:
  mlp:
    network:
      hidden_sizes: [] # The algorithm's own blocks follow the network.
