steps: 2e5
eval:
  every: null
algo:
  privileged_critic: false
  distillation_weight: 0.01 # The teacher knows the future, so the student can copy little of it.
  distillation_fade: null
