"""The keys of `eval`."""

from dataclasses import dataclass

from rl_runner.settings import setting

MOST_EPISODES = 1_000_000


@dataclass
class EvalConfig:
    every: int | None = setting(
        None,
        "The number of steps between evaluations. Null means a tenth of the run, or more if "
        "eval.budget needs it, and 0 evaluates only at the end.",
        low=0,
    )
    budget: float | None = setting(
        0.2,
        "With eval.every null, the evaluations during training play at most this share of the "
        "run's steps. Null always makes ten whole ones, as do runs with stop.score.",
        above=0,
    )
    fused: bool = setting(
        True,
        "Evaluate with a trace of the policy on a CPU, or with the task on a GPU. That is faster, "
        "and rounds a little differently. It is turned off unless algo.fused is true.",
        incidental=True,
    )
    episodes: int = setting(
        20,
        "The number of episodes in each evaluation. 0 turns evaluation off.",
        low=0,
        high=MOST_EPISODES,
        fixed=True,
    )
    deterministic: bool = setting(
        True, "Evaluation takes the likeliest action if true, and samples one if false.", fixed=True
    )
    max_steps: int = setting(
        10_000,
        "An evaluation episode is cut after this many steps, if the task has no time limit.",
        low=1,
        fixed=True,
    )
    video: bool = setting(
        False, "Film one episode at each evaluation, into the run's videos folder.", incidental=True
    )
    video_format: str = setting(
        "gif", "The kind of file that eval.video writes.", choices=("gif", "mp4"), incidental=True
    )
