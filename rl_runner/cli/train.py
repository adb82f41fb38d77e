"""`rl-train`."""

import argparse
import sys

from rl_runner.cli.exits import Arguments, exit_codes
from rl_runner.cli.help_text import train_help
from rl_runner.cli.imports import quick_imports
from rl_runner.errors import UserError
from rl_runner.run.ranks import launch


def main(joins_tasks: bool = False) -> None:
    """The tasks of one `srun` each train a run of their own, unless this `joins_tasks`."""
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

        place = launch.by_torchrun() or (launch.by_slurm() if joins_tasks else None)
        if "torch" not in sys.modules and not arguments.cfg and not (place and place.rank):
            print("loading PyTorch...", flush=True)
        # These import torch, which takes seconds that --help should not wait for.
        with quick_imports():
            import rl_runner.cli.sweep  # noqa: F401
            from rl_runner.run.ranks.followers import as_rank

        as_rank(place, lambda: _carry_out(arguments))


@exit_codes()  # The other ranks wait until rank 0 has printed its message.
def _carry_out(arguments: argparse.Namespace) -> None:
    import yaml

    from rl_runner.backends import machine, ranks
    from rl_runner.cli.arguments import plan_training
    from rl_runner.cli.display import showing_warnings, train_with_display
    from rl_runner.cli.sweep import run_sweep

    sweeping = arguments.multirun or "hydra.mode=MULTIRUN" in arguments.overrides
    if sweeping and ranks.count() > 1:
        raise UserError(
            "A sweep cannot itself run as several ranks. Start it as one process. On Slurm, "
            "hydra.launcher.tasks_per_node gives each of its jobs several ranks."
        )
    if sweeping and not arguments.cfg:
        run_sweep(arguments.overrides, arguments.config_dir)
        return
    with showing_warnings():
        plan = plan_training(arguments.overrides, arguments.config_dir)
    if ranks.count() > 1 and not any(word.startswith("threads=") for word in arguments.overrides):
        # A preset's threads are meant for a whole machine.
        plan.config.threads = min(plan.config.threads or sys.maxsize, machine.usable_cores())
    if arguments.cfg:
        yaml.safe_dump(plan.config.to_dict(), sys.stdout, sort_keys=False)
    else:
        train_with_display(plan)
