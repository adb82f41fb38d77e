steps: 2.5e6
threads: 2 # a minibatch is too small to share among more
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
  ent_coef: 0.003 # without it, exploration dies before the drone has learnt the last decimetres
  learning_rate: 1e-2
  log_std_init: -0.7
  critic: mlp # the privileged view shows it all that a memory could infer

by_network:
  ltc: # tuned on seeds 10 to 27, for the time that it takes all of them to hover
    steps: 1.2e6
    env:
      num_envs: 256
    network:
      slowest: 1 # slow neurons give it a longer memory, but delay its reactions
    algo:
      gamma: 0.97
      gae_lambda: 0.95
      ent_coef: 0.01
      n_minibatches: 4
      n_epochs: 4
      preferred_length: 8 # the kernel then keeps a whole sequence's trace in the cache
