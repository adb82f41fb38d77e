# The settings of RL Baselines3 Zoo.
steps: 1e7
env:
  num_envs: 1
eval:
  episodes: 8
algo:
  buffer_size: 100000
  learning_starts: 100000
  target_update_interval: 1000
  exploration_final_eps: 0.01

by_network:
  mlp:
    network:
      hidden_sizes: [] # The heads read the encoder's last layer.
