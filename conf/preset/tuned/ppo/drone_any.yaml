default_network: ltc
steps: 6e7
threads: 2
env:
  num_envs: 256
eval:
  episodes: 256
network:
  after: [28]
algo:
  n_steps: 32
  n_minibatches: 4
  n_epochs: 3
  preferred_length: 32
  gamma: 0.99
  learning_rate: 3e-3
  log_std_init: -2
  critic: mlp # The critic needs no memory, because the privileged view shows it everything.
  critic_observes: false

by_network:
  ltc:
    network:
      before: [12]
      wiring: full
      units: 12
      motor_units: 12
      slowest: 30
      ode_unfolds: 1
  gru:
    network:
      before: [12]
      units: 14
  cfc:
    network:
      before: [12]
      units: 12
      backbone_units: 16
