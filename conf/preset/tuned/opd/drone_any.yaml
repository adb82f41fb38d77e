algo:
  teacher_algo:
    log_std_init: -1.5
