"""What `rl-rate` does: each player meets each other one, and all are given ratings."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any, cast

import numpy as np

from rl_runner.backends.machine import using_threads
from rl_runner.errors import UserError
from rl_runner.interfaces import SELF_PLAY, Policy, SelfPlayConfig, TwoPlayerEnv
from rl_runner.report.elo import ratings
from rl_runner.run.config import LARGEST_SEED, MOST_EPISODES, EvalConfig
from rl_runner.run.evaluation.earlier import points
from rl_runner.run.evaluation.episodes import SCORING_SEED, evaluation_env, play, task_metrics
from rl_runner.run.evaluation.scoring import ScoringConfig, config_for
from rl_runner.run.opponents import FrozenOpponent, load_player
from rl_runner.run.output.folder import open_checkpoint
from rl_runner.run.paths import absolute, anchored_paths
from rl_runner.run.randomness import Stream, derive_seed
from rl_runner.settings import setting

log = logging.getLogger(__name__)

Pairing = tuple[int, int]  # The first is in the learner's place, and the second is its opponent.


@dataclass
class RatingConfig:
    """The keys of `rl-rate`."""

    games: int = setting(
        200,
        "The games that each pair plays. It is rounded up to a multiple of 4, to even the seats.",
        low=1,
        high=MOST_EPISODES,
    )
    seed: int = setting(
        SCORING_SEED, "The seed decides which games are played.", low=0, high=LARGEST_SEED
    )
    deterministic: bool = setting(
        False, "Each player takes its likeliest move. This suits only a game with dice or cards."
    )
    format: str = setting(
        "table", "Print the result as a table or as JSON.", choices=("table", "json")
    )
    threads: int | None = setting(1, "The number of CPU threads.", low=1, high=1024)
    trust: bool = setting(False, "Let the checkpoints' configs import the modules that they name.")
    env: dict[str, Any] = setting({}, "Change any key of the game, which is the first player's.")


@anchored_paths()
def rate(
    names: Sequence[str],
    request: RatingConfig,
    watch: Callable[[list[Pairing]], Iterable[Pairing]] = iter,
) -> dict[str, Any]:
    """Each name is a checkpoint, a run folder, or one of the game's own players, such as random."""
    task, settings = _game_of(names, request)
    games = 4 * -(-request.games // 4)
    half = replace(settings, episodes=games // 2, deterministic=request.deterministic)
    taken = np.zeros((len(names), len(names)))
    with using_threads(request.threads), closing(evaluation_env(task, half)) as built:
        env = cast(TwoPlayerEnv, built)
        policies: dict[int, Policy] = {
            i: load_player(name, env.spec, task.game_name(), request.trust)
            for i, name in enumerate(names)
            if name not in task.built_in
        }
        pairings = [(i, j) for i, j in permutations(range(len(names)), 2) if i in policies]
        for i, j in watch(pairings):
            seed = derive_seed(request.seed, Stream.SCORING, i * len(names) + j)
            if j in policies:  # They meet again with their places changed, for the other half.
                env.opponent = FrozenOpponent(policies[j], env.num_envs, request.deterministic)
                share, count = _meet(policies[i], env, half, seed, names[i], names[j])
            else:
                whole = replace(half, episodes=games)
                with closing(evaluation_env(replace(task, opponent=names[j]), whole)) as own:
                    share, count = _meet(policies[i], own, whole, seed, names[i], names[j])
            taken[i, j] += share * count
            taken[j, i] += (1 - share) * count
    return {"games": games, "seed": request.seed, "deterministic": request.deterministic} | {
        "players": _standings(names, taken)
    }


def _game_of(names: Sequence[str], request: RatingConfig) -> tuple[Any, EvalConfig]:
    """Return the first checkpoint's game, with no opponent of its own, and its limits."""
    if len(names) < 2:
        raise UserError("Name two or more players: rl-rate RUN_OR_FILE RUN_OR_FILE ... [random].")
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"{twice[0]} is named twice. Name each player once.")
    if "opponent" in request.env:
        raise UserError("Leave out env.opponent, and name that player beside the others.")
    source = next((name for name in names if absolute(name).exists()), names[0])
    path, checkpoint = open_checkpoint(source, prefer="best")
    config = config_for(
        ScoringConfig(env=request.env, trust=request.trust), path, checkpoint.config
    )
    task: Any = config.env
    if not isinstance(config.env, SelfPlayConfig) or task.opponent is None:
        raise UserError(
            f"{source} was trained on env={task.name}, which is no turn-based game of two players. "
            "To compare such runs, use rl-report."
        )
    for name in names:
        if name not in task.built_in and not absolute(name).exists():
            raise UserError(
                f"There is no run folder or checkpoint at {name}, and the game's own players are "
                f"{', '.join(task.built_in)}."
            )
    return replace(task, opponent=SELF_PLAY), config.eval


def _meet(policy: Policy, env: Any, settings: EvalConfig, seed: int, *names: str) -> Any:
    """Return the policy's share of the points, and the number of games."""
    episodes = play(policy, env, settings, seed, Stream.SCORING)
    kinds = set(zip(episodes["return"], episodes["length"], strict=True))
    if settings.deterministic and len(kinds) <= 2 < settings.episodes:
        log.warning(
            "%s and %s seem to repeat one game from each seat, so the intervals are too narrow. "
            "Leave out deterministic=true.",
            *names,
        )
    return points(task_metrics(env, episodes)), settings.episodes


def _standings(names: Sequence[str], taken: np.ndarray) -> list[dict[str, Any]]:
    """List the players, strongest first, each with its share of the points against each other."""
    played, (elo, half_widths) = taken + taken.T, ratings(taken)
    order = np.argsort(-elo, kind="stable")
    return [
        {
            "name": names[i],
            "rating": elo[i],
            "low": elo[i] - half_widths[i],
            "high": elo[i] + half_widths[i],
            "points": {names[j]: taken[i, j] / played[i, j] for j in order if played[i, j]},
        }
        for i in order
    ]
