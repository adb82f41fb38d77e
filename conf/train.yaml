# The keys and their defaults are in the schemas: `rl-train --cfg job` prints them.
# The order matters: the command line beats the algorithm's choice of network, which beats the task's.
defaults:
  - schema/run
  - network: auto
  - encoder: auto
  - env: drone3d
  - algo: ppo_ltc
  - device: auto
  - preset: tuned
  - writer: none
  - override hydra/job_logging: none
  - _self_

hydra:
  output_subdir: null
  job:
    name: rl-train
    chdir: false
  run:
    dir: .
  sweep:
    dir: ${sweep_folder:${oc.select:out,null}}
    subdir: ${hydra.job.num}
