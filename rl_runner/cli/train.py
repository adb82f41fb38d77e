"""`rl-train`."""

import sys

from rl_runner.cli.exits import Arguments, exit_codes
from rl_runner.cli.help_text import train_help


def main() -> None:
    with exit_codes():
        parser = Arguments("rl-train")
        parser.add_argument("--multirun", "-m", action="store_true")
        parser.add_argument("--config-dir", "-cd")
        parser.add_argument("--cfg", "-c", choices=["job"])
        parser.add_argument("--resolve", action="store_true")  # Hydra's habit; --cfg always does
        arguments = parser.parse_intermixed_args()
        if arguments.help:
            print(train_help(), end="")
            return

        # Only now, because they import torch.
        import yaml

        from rl_runner.cli.api import plan_training
        from rl_runner.cli.display import train_with_display
        from rl_runner.cli.sweep import run_sweep

        if arguments.cfg:
            config = plan_training(arguments.overrides, arguments.config_dir).config
            yaml.safe_dump(config.to_dict(), sys.stdout, sort_keys=False)
        elif arguments.multirun or "hydra.mode=MULTIRUN" in arguments.overrides:
            run_sweep(arguments.overrides, arguments.config_dir)
        else:
            train_with_display(plan_training(arguments.overrides, arguments.config_dir))
