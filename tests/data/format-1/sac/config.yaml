algo:
  kind: sac
  learning_rate: 0.002
  lr_schedule: constant
  gamma: 0.98
  normalize_observation: false
  buffer_size: 64
  learning_starts: 1000
  batch_size: 4
  tau: 0.01
  train_freq: 1
  gradient_steps: 1
  ent_coef: null
network:
  kind: mlp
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
  id: Pendulum-v1
  kwargs: {}
  wrappers: []
  info_metrics:
  - is_success
  hidden_entries: []
eval:
  every: 0
  episodes: 1
  deterministic: true
  max_steps: 10000
checkpoint:
  every: null
  keep: 0
writer: null
device: cpu
preset: tuned
seed: 0
steps: 200
threads: 1
out: sac
init_from: null
trust: false
