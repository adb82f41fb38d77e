algo:
  kind: pqn
  learning_rate: 0.0005
  lr_schedule: linear
  gamma: 0.99
  max_grad_norm: 10.0
  normalize_observation: true
  warm_start: 200
  fused: true
  n_steps: 4
  batch_size: 2
  n_minibatches: 32
  n_epochs: 2
  q_lambda: 0.65
  final_epsilon: 0.05
  exploration_fraction: 0.1
network:
  kind: normed_mlp
  before: []
  after: []
  previous_action: false
  shared: false
  width: 4
  depth: 2
  encoder_depth: 1
  head_depth: 1
  activation: relu
  norm: layer
env:
  kind: gym
  name: cartpole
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
  id: CartPole-v1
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
out: pqn
init_from: null
trust: false
