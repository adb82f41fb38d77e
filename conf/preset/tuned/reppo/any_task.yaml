threads: 1
eval:
  budget: null # Its updates cost so much more than its steps that evaluation is cheap.
