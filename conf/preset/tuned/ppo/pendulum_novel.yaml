default_network: gru
steps: 3e5
threads: 1
env:
  num_envs: 64
eval:
  episodes: 10
algo:
  n_steps: 32
  sequence_length: 16
  n_minibatches: 4
  n_epochs: 4
  gamma: 0.9
  learning_rate: 5e-3
  log_std_init: 0

by_network:
  ltc: # These are the best settings found, though they do not master the task.
    network:
      motor_units: 8
      slowest: 3
    algo:
      n_minibatches: 8
      learning_rate: 2e-2
