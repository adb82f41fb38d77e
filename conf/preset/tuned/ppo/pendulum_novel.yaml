default_network: gru
steps: 2e6
threads: 1
env:
  num_envs: 64
eval:
  episodes: 64
  every: 2e5
network:
  after: [64, 64]
  previous_action: true
algo:
  n_steps: 32
  sequence_length: 16
  n_minibatches: 4
  n_epochs: 4
  gamma: 0.95
  learning_rate: 5e-3
  log_std_init: 0
  ent_coef: 0.01

by_network:
  ltc:
    steps: 3e6
    network:
      shared: true # The critic's loss teaches these few neurons to estimate the speed.
      before: [8]
      wiring: full
      units: 12
      motor_units: 12
      slowest: 2
      ode_unfolds: 1
    algo:
      learning_rate: 1e-2
