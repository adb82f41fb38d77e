default_network: afterstate
steps: 3e5
threads: 1
env:
  num_envs: 64
  point_reward: 0.05
eval:
  episodes: 200
algo:
  gamma: 0.9
  learning_starts: 2000
  ent_coef: 0.02
  target_entropy_share: 0.3
  normalize_observation: false # Observations already run from 0 to 1.

by_network:
  mlp:
    network:
      hidden_sizes: [256, 256]
