# Also log to Weights & Biases (needs the wandb extra)
_target_: rl_runner.run.output.trackers.WandbWriter
project: rl_runner
run_name: null  # Null names the run after its algorithm, network, task and seed.
offline: false  # True writes only to the run folder, for `wandb sync` to upload later.
system_stats: false  # True lets W&B watch the machine too, such as its GPU's memory.
