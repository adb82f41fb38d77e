steps: 5e6
threads: 2 # A minibatch is too small to share among more threads.
env:
  num_envs: 256
eval:
  episodes: 100
algo:
  n_steps: 16
  n_minibatches: 4
  n_epochs: 4
  gamma: 0.97
  gae_lambda: 0.95
  ent_coef: 0.005
  learning_rate: 3e-3
  log_std_init: -0.7
  critic: mlp # The privileged view shows it the wind, so it needs no memory.

by_network:
  ltc:
    network:
      slowest: 1
      ode_unfolds: 4 # Three carry an input to the motor neurons, and each one more costs time.
    algo:
      ent_coef: 0.01
      learning_rate: 1.5e-2
      preferred_length: 8
