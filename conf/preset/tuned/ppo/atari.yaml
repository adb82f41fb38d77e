# The settings of the PPO paper, as CleanRL and RL Baselines3 Zoo use them.
steps: 1e7
env:
  num_envs: 8
eval:
  episodes: 8
algo:
  n_steps: 128
  n_minibatches: 4
  n_epochs: 4
  learning_rate: 2.5e-4
  clip_range: 0.1
  ent_coef: 0.01
  normalize_reward: false

by_network:
  mlp:
    network:
      hidden_sizes: [] # The heads read the encoder's last layer.
