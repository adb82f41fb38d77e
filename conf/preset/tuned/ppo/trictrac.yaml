default_network: afterstate
steps: 3e5
threads: 1
env:
  num_envs: 256
  point_reward: 0.05
eval:
  episodes: 200
  every: 1e5 # Ten evaluations would take a quarter of the run.
algo:
  n_steps: 16
  n_minibatches: 8
  n_epochs: 2
  gamma: 0.9
  gae_lambda: 0.8
  ent_coef: 0.01
  normalize_observation: false # Observations already run from 0 to 1.
