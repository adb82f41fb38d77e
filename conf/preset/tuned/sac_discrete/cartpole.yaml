steps: 1e5
threads: 1
env:
  num_envs: 16
algo:
  learning_rate: 2e-3
  ent_coef: 0.5
  target_entropy_share: 0.8 # at 0.3 it learns the task, and then loses it

by_network:
  mlp:
    network:
      hidden_sizes: [64, 64]
