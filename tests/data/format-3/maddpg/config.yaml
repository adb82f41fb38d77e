algo:
  kind: maddpg
  learning_rate: 0.001
  lr_schedule: linear
  gamma: 0.5
  max_grad_norm: 0.5
  normalize_observation: false
  warm_start: 5000
  fused: true
  tau: 0.01
  batch_size: 4
  buffer_size: 16
  learning_starts: 480
  train_freq: 1
  gradient_steps: 1
  n_steps: 1
  replay_on_host: false
  critic_learning_rate: 0.005
  critic: joint
  update_order: leader_follower
  leader: null
  critic_sizes:
  - 4
  logit_penalty: 0.01
  noise_theta: 0.15
  noise_sigma: 0.2
  noise_sigma_final: 0.05
  noise_fraction: 0.8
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
  kind: spectrum
  name: spectrum
  num_envs: 2
  vectorize: native
  lambda_rule: dynamic
  fixed_lambda: 0.0
  lambda_slope: 10.0
  lambda_threshold: 0.7
  comp_self: 0.8
  comp_sys: 0.2
  episode_steps: 25
  first_qoe: 0.5
  users: 3
  subcarriers: 2
  bandwidth: 180.0
  noise_density: -174.0
  power: 20.0
  cell_radius: 500.0
  nearest_user: 35.0
  loss_at_1km: 128.1
  loss_per_decade: 37.6
  shadowing: 6.0
  snr_centre: 10.0
  snr_scale: 10.0
  snr_clip: 3.0
  traffic_mix:
  - 0.1
  - 0.9
  traffic_level:
  - 0.8
  - 1.2
  semantic_need: 260.0
  bit_need: 1000.0
  symbols_per_word:
  - 3.0
  - 12.0
  efficiency:
  - 0.5
  - 6.0
  units_per_word: 4.0
  rate_slope: 8.0
  success_slope: 1.0
  similarity_target: 0.85
  similarity_slope: 20.0
  fit_symbols:
  - 3.0
  - 4.0
  - 5.0
  - 6.0
  - 8.0
  - 12.0
  fit_low:
  - 0.417
  - 0.409
  - 0.419
  - 0.423
  - 0.413
  - 0.442
  fit_high:
  - 0.919
  - 0.971
  - 0.975
  - 0.973
  - 0.977
  - 0.974
  fit_slope:
  - 0.361
  - 0.508
  - 0.558
  - 0.618
  - 0.652
  - 0.737
  fit_middle:
  - 10.03
  - 6.42
  - 4.25
  - 2.83
  - 0.65
  - -0.13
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
out: maddpg
init_from: null
trust: false
