steps: 4e7
curriculum:
  most_thrust: [[0, 12]] # Training also has stronger drones than scoring does, as racers are.
algo:
  teacher_share: 0.5
  imitation_share: 0.3
  distillation_fade: 1
  teacher_algo:
    log_std_init: -1.5
