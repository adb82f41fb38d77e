default_network: gru
steps: 2e5
threads: 1
env:
  num_envs: 8
eval:
  episodes: 64
  every: 2e4
network:
  after: [64]
  previous_action: true
algo: # These are near RL Zoo's, whose many small updates need few samples.
  n_steps: 256
  sequence_length: 16
  batch_size: 128
  n_epochs: 10
  gamma: 0.92
  learning_rate: 1e-3
  ent_coef: 0.01
  log_std_init: 0

by_network: # The critic's loss teaches a shared core to estimate the speed.
  gru:
    network:
      units: 64
      shared: true
  lstm:
    network:
      units: 64
      shared: true
  ltc:
    steps: 3e6
    env:
      num_envs: 64
    eval:
      every: 2e5
    network:
      shared: true
      before: [8]
      after: [64, 64]
      wiring: full
      units: 12
      motor_units: 12
      slowest: 2
      ode_unfolds: 1
    algo:
      n_steps: 32
      batch_size: null
      n_epochs: 4
      gamma: 0.95
      learning_rate: 1e-2
