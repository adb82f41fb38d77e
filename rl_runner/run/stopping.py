"""The rules that end a run before its last step."""

from dataclasses import dataclass

from rl_runner.run.clock import Clock
from rl_runner.settings import setting


@dataclass
class StopConfig:
    score: float | None = setting(
        None, "The run ends at the first evaluation whose score reaches this."
    )
    seconds: float | None = setting(
        None,
        "The run ends once it has lasted this many seconds, counted over all its resumes.",
        above=0,
    )
    episodes: int | None = setting(
        None, "The run ends once this many training episodes have finished.", low=1
    )

    def rule_met(self, clock: Clock, best_score: float | None) -> str | None:
        """Return the key of the first rule that the run has met, if there is one."""
        reached = {"score": best_score, "seconds": clock.seconds, "episodes": clock.episodes}
        for name, value in reached.items():
            limit = getattr(self, name)
            if limit is not None and value is not None and value >= limit:
                return f"stop.{name}"
        return None
