steps: 2.5e6
threads: 2 # A minibatch is too small to share among more threads.
env:
  num_envs: 512
eval:
  episodes: 100
algo:
  n_steps: 32
  n_minibatches: 8
  n_epochs: 3
  gamma: 0.98
  gae_lambda: 0.97
  ent_coef: 0.003 # Without this bonus, exploration ends before the drone learns to hover closely.
  learning_rate: 1e-2
  log_std_init: -0.7
  critic: mlp # The critic needs no memory, because the privileged view shows it everything.

by_network:
  ltc: # These were tuned on seeds 0 to 39, to make every one of them hover soon.
    steps: 1.4e6 # At 1.2e6, an unlucky seed is still on its way.
    env:
      num_envs: 256
    network:
      slowest: 1 # Slower neurons would remember for longer, but delay the drone's reactions.
      sparsity: 0.3 # With fewer synapses, an occasional seed is slow to find the target.
      ode_unfolds: 4 # Three carry an input to the motor neurons, and each one more costs time.
    algo:
      gamma: 0.97
      gae_lambda: 0.95
      ent_coef: 0.01
      vf_coef: 2 # The gradient is clipped as a whole, so this gives the critic more of each step.
      n_minibatches: 4
      n_epochs: 4
      preferred_length: 8 # A sequence this short fits in the processor's cache.
