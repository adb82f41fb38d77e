default_network: gru
steps: 7e5
threads: 1
env:
  num_envs: 64
eval:
  episodes: 32
network:
  after: [64]
algo:
  n_steps: 104
  preferred_length: 52
  n_minibatches: 8
  n_epochs: 4
  learning_rate: 5e-3
