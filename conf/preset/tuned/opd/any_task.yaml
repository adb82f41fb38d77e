algo:
  lr_schedule: linear # Imitation moves a policy so far that an adaptive rate would vanish.
