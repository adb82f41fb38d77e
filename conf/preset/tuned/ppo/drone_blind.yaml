default_network: gru
steps: 8e6
threads: 1
env:
  num_envs: 256
eval:
  episodes: 100
network:
  after: [64]
  previous_action: true
algo:
  n_steps: 32
  n_minibatches: 4
  n_epochs: 4
  preferred_length: 16
  gamma: 0.97
  gae_lambda: 0.95
  ent_coef: 0.005
  learning_rate: 7e-3
  log_std_init: -0.7
  critic: mlp # The critic needs no memory, because the privileged view shows it everything.

by_network:
  ltc:
    network:
      before: [12]
      wiring: full
      units: 12
      motor_units: 12
      slowest: 2
      ode_unfolds: 1
