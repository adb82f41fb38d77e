steps: 5e5
threads: 1
env:
  num_envs: 64
algo:
  n_steps: 32
  sequence_length: 16
  n_minibatches: 4
  n_epochs: 4
  gamma: 0.95
  gae_lambda: 0.9
  learning_rate: 5e-3

by_network:
  ltc:
    algo:
      learning_rate: 2e-2
