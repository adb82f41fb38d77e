steps: 3e6
algo:
  teacher_share: 0.4
  teacher_algo:
    n_steps: 16
    ent_coef: 0.003
