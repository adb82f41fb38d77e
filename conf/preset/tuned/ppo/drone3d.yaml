steps: 4e6
env:
  num_envs: 512
eval:
  episodes: 100
algo:
  n_steps: 32
  batch_size: 2048
  n_epochs: 3
  learning_rate: 3e-3
  log_std_init: -0.7
  critic: mlp # the privileged view shows it all that a memory could infer

by_network:
  ltc:
    algo:
      learning_rate: 1e-2
