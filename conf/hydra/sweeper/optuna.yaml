# A search by Optuna (needs the optuna extra). docs/keys.md lists its keys.
defaults:
  - /schema/search@_here_
  - sampler: tpe
  - _self_

_target_: rl_runner.cli.search
