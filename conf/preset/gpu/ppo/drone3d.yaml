# A GPU takes about as long over thousands of drones as over one, so its time goes by the number of
# rollout steps and updates. These were tuned on a CPU, on seeds 0 to 3, to need few of either.
steps: 8e6
env:
  num_envs: 2048
algo:
  n_steps: 16
  n_minibatches: 4
  n_epochs: 5
  gamma: 0.97
  gae_lambda: 0.95
  ent_coef: 0.01

by_network:
  ltc:
    steps: 6e6
    algo:
      learning_rate: 1.5e-2
