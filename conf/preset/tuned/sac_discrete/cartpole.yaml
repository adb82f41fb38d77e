steps: 1e5
threads: 1
env:
  num_envs: 16
algo:
  learning_rate: 2e-3
  ent_coef: 0.5
  target_entropy_share: 0.8 # At 0.3 the agent learns the task, and then forgets it.

by_network:
  mlp:
    network:
      hidden_sizes: [64, 64]
