steps: 1.5e8
env:
  num_envs: 4096
eval:
  episodes: 100
algo:
  n_steps: 24
  n_epochs: 5
  n_minibatches: 4
  learning_rate: 1e-3
  lr_schedule: adaptive
  clip_range_vf: 0.2
  ent_coef: 0.01
  vf_coef: 1.0
  max_grad_norm: 1.0
  separate_clipping: true
  adam_eps: 1e-8
  init: pytorch
  log_std_init: 0
  std_type: scalar
  advantage_scope: rollout
  normalize_reward: false
  critic_observes: false

by_network:
  mlp:
    network:
      hidden_sizes: [512, 256, 128]
      activation: elu
