# These lie over the task's tuned settings.
default_network: ltc
network:
  shared: true
  after: [64, 64]
algo:
  critic: same
