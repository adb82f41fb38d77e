"""`python -m rl_runner` is `rl-train`, and also joins the tasks of one `srun` into one run."""

from rl_runner.cli.train import main

if __name__ == "__main__":
    main(joins_tasks=True)
