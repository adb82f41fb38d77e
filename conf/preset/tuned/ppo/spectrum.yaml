steps: 1.5e6
threads: 1
env:
  num_envs: 256
  fixed_lambda: 1 # Agents that compete settle on a worse split of the cell.
eval:
  episodes: 200
algo:
  n_steps: 16
  n_epochs: 4
  gamma: 0 # With a fixed λ, an action changes no later reward.
  learning_rate: 3e-3
  normalize_observation: false # The task scales them, and keeps the fading small on purpose.

by_network:
  mlp:
    network:
      activation: relu
