algo:
  kind: flash_sac
  learning_rate: 0.003
  lr_schedule: linear
  gamma: 0.99
  max_grad_norm: null
  normalize_observation: true
  fused: true
  tau: 0.01
  batch_size: 4
  buffer_size: 16
  learning_starts: 480
  train_freq: 4
  gradient_steps: 2
  n_steps: null
  replay_on_host: false
  privileged_critic: true
  sequence_length: 16
  burn_in: 4
  hindsight: null
  hindsight_share: 0.8
  demonstrations: null
  demonstration_share: 0.25
  lr_floor: 0.1
  policy_delay: 2
  ent_coef: 0.01
  target_std: 0.15
  noise_steps: 16
  actor_width: 4
  critic_width: 4
  blocks: 2
  residual: false
  bins: 48
  joint_batch: false
  norm_momentum: 0.01
network:
  kind: mlp
  before: []
  after: []
  previous_action: false
  shared: false
  hidden_sizes: []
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
steps: 512
threads: 1
rank_timeout: 600.0
out: flash_sac
init_from: null
trust: false
