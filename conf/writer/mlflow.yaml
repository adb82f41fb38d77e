# Also log to MLflow, at MLFLOW_TRACKING_URI or in ./mlflow.db (needs the mlflow extra)
_target_: rl_runner.run.output.trackers.MlflowWriter
experiment: rl_runner
run_name: null  # Null names the run after its algorithm, network, task and seed.
