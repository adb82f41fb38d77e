steps: 5e5
threads: 1
env:
  num_envs: 64
algo:
  n_steps: 32
  sequence_length: 16
  n_minibatches: 4
  n_epochs: 4
  gamma: 0.98
  gae_lambda: 0.9
  learning_rate: 5e-3

by_network:
  ltc:
    # A critic that misjudges the cart's speed teaches it to sway, so these rely on real returns.
    env:
      num_envs: 32
    algo:
      n_steps: 128
      sequence_length: 32
      n_minibatches: 4
      gae_lambda: 1.0
      critic: mlp
      learning_rate: 2e-2
