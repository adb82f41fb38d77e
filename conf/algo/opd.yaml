# Oracle policy distillation: a teacher that sees the privileged view, then a student
defaults:
  - /schema/algo/opd@_here_
