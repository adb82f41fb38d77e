"""`rl-train`."""

import sys

from rl_runner.cli.exits import Arguments, exit_codes
from rl_runner.cli.help_text import train_help
from rl_runner.cli.imports import quick_imports


def main() -> None:
    with exit_codes():
        parser = Arguments("rl-train")
        parser.add_argument("--multirun", "-m", action="store_true")
        parser.add_argument("--config-dir", "-cd")
        parser.add_argument("--cfg", "-c", choices=["job"])
        parser.add_argument("--resolve", action="store_true")  # It is Hydra's, and always on here.
        arguments = parser.parse_intermixed_args()
        if arguments.help:
            print(train_help(), end="")
            return

        # These import torch, which takes seconds that --help should not wait for.
        with quick_imports():
            import yaml

            from rl_runner.cli.arguments import plan_training
            from rl_runner.cli.display import showing_warnings, train_with_display
            from rl_runner.cli.sweep import run_sweep

        sweeping = arguments.multirun or "hydra.mode=MULTIRUN" in arguments.overrides
        if sweeping and not arguments.cfg:
            run_sweep(arguments.overrides, arguments.config_dir)
            return
        with showing_warnings():
            plan = plan_training(arguments.overrides, arguments.config_dir)
        if arguments.cfg:
            yaml.safe_dump(plan.config.to_dict(), sys.stdout, sort_keys=False)
        else:
            train_with_display(plan)
