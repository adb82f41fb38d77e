"""`rl-rate`."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

from rl_runner.cli.evaluate import output_diverted
from rl_runner.cli.exits import Arguments, exit_codes
from rl_runner.cli.help_text import RATE
from rl_runner.cli.shell import expand_wildcards


def main() -> None:
    with exit_codes():
        arguments = Arguments("rl-rate").parse_intermixed_args()
        if arguments.help:
            print(RATE, end="")
            return

        # These import torch, which `--help` should not wait for.
        from rl_runner.cli.api import read_request
        from rl_runner.cli.display import counted, showing_warnings
        from rl_runner.report.tournament import RatingConfig, rate

        keys = [word for word in arguments.overrides if _is_setting(word)]
        players = expand_wildcards(word for word in arguments.overrides if word not in keys)
        request = read_request(RatingConfig, keys, {})
        with showing_warnings(), output_diverted():
            result = rate(players, request, partial(counted, action="Playing match"))
        if request.format == "json":
            print(json.dumps(result))
        else:
            _print_standings(result)


def _is_setting(word: str) -> bool:
    """A run's folder may have an equals sign in its name."""
    return bool(re.match(r"[+~]*[\w.]+=", word)) and not Path(word).exists()


def _print_standings(result: dict[str, Any]) -> None:
    from rich.table import Table

    from rl_runner.cli.display import print_table

    players = result["players"]
    table = Table("", "Player", box=None, pad_edge=False)
    for column in ("Elo", "95% interval", *(f"vs {i + 1}" for i in range(len(players)))):
        table.add_column(column, justify="right")
    for rank, player in enumerate(players, 1):
        shares = [player["points"].get(other["name"]) for other in players]
        table.add_row(
            str(rank),
            player["name"],
            f"{player['rating']:.0f}",
            f"{player['low']:.0f} to {player['high']:.0f}",
            *("-" if share is None else f"{share:.0%}" for share in shares),
        )
    print_table(table)
    moves = "deterministic" if result["deterministic"] else "sampled"
    print(
        f"Each pair played {result['games']} games with {moves} moves, seed {result['seed']}. "
        "A share counts a draw as half a win."
    )
