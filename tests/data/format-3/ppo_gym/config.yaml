algo:
  kind: ppo
  learning_rate: 0.003
  lr_schedule: linear
  gamma: 0.95
  max_grad_norm: 0.5
  normalize_observation: true
  warm_start: 200
  fused: true
  n_steps: 4
  batch_size: 8
  n_minibatches: 4
  n_epochs: 10
  desired_kl: 0.01
  adam_eps: 1.0e-05
  separate_clipping: false
  sequence_length: null
  preferred_length: 32
  gae_lambda: 0.9
  clip_range: 0.2
  clip_range_vf: null
  clip_schedule: constant
  target_kl: null
  ent_coef: 0.0
  vf_coef: 0.5
  log_std_init: -0.5
  init: orthogonal
  std_type: log
  normalize_advantage: true
  advantage_scope: minibatch
  normalize_reward: true
  clip_reward: 10.0
  critic: mlp
  critic_sizes: null
  privileged_critic: true
  critic_observes: true
  symmetry: null
  symmetry_augment: true
  symmetry_coef: 0.0
  team_critic: null
  share_weights: null
network:
  kind: mlp
  before: []
  after: []
  previous_action: false
  shared: false
  hidden_sizes:
  - 4
  activation: tanh
env:
  kind: gym
  name: pendulum
  num_envs: 2
  vectorize: sync
  workers: null
  timeout: 60.0
  kwargs: {}
  info_metrics:
  - is_success
  fingerprint: null
  wrappers: []
  groups:
    actor: []
    critic: []
    teacher: []
  action_mask: true
  action_bounds: null
  history: 1
  id: Pendulum-v1
  hidden_entries: []
  stagger: false
encoder:
  kind: auto
  shared: true
eval:
  every: 0
  budget: 0.2
  fused: true
  episodes: 1
  deterministic: true
  max_steps: 10000
  video: false
  video_format: gif
stop:
  score: null
  seconds: null
  episodes: null
curriculum: {}
checkpoint:
  every: null
  keep: 0
  replay: true
log_episodes: false
writer: null
device: cpu
precision: auto
preset: tuned
seed: 0
steps: 32
threads: 1
rank_timeout: 600.0
out: ppo_gym
init_from: null
trust: false
