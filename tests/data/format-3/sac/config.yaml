algo:
  kind: sac
  learning_rate: 0.002
  lr_schedule: constant
  gamma: 0.98
  normalize_observation: false
  buffer_size: 16
  learning_starts: 480
  batch_size: 4
  tau: 0.01
  train_freq: 1
  gradient_steps: 1
  ent_coef: null
network:
  kind: mlp
  before: []
  after: []
  previous_action: false
  shared: false
  hidden_sizes:
  - 4
  activation: relu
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
  budget: null
  fused: false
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
out: sac
init_from: null
trust: false
