algo:
  kind: sac_discrete
  learning_rate: 0.001
  lr_schedule: linear
  gamma: 0.9
  max_grad_norm: 10.0
  normalize_observation: false
  warm_start: 5000
  fused: true
  tau: 0.02
  batch_size: 4
  buffer_size: 16
  learning_starts: 480
  train_freq: 1
  gradient_steps: 1
  n_steps: 1
  replay_on_host: false
  privileged_critic: false
  sequence_length: 16
  burn_in: 4
  hindsight: false
  hindsight_share: 0.8
  demonstrations: null
  demonstration_share: 0.25
  max_grad_value: null
  weight_decay: 0.01
  ent_coef: 0.02
  target_entropy_share: 0.3
network:
  kind: afterstate
  before: []
  after: []
  previous_action: false
  shared: false
  hidden_sizes:
  - 2
  activation: relu
env:
  kind: trictrac
  name: trictrac
  num_envs: 2
  vectorize: native
  opponent: self
  max_decisions: 2000
  point_reward: 0.05
  hole_reward: 0.1
  win_reward: 1.0
  pool_size: 8
  pool_every: 20000
  pool_draw: game
  against_earlier: true
encoder:
  kind: auto
  shared: true
eval:
  every: 0
  budget: null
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
out: sac_discrete
init_from: null
trust: false
