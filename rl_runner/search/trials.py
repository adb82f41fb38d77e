"""The search itself: ask Optuna for a trial, train it in stages, and tell Optuna how it did.

A stage is an ordinary job that pauses, and the next one resumes it. So the study never leaves this
process, any launcher will do, and a trial's schedules span all its stages.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import optuna
from hydra.core.override_parser.types import Override
from hydra.utils import get_method
from omegaconf import DictConfig
from optuna.trial import TrialState

from rl_runner.errors import UserError
from rl_runner.run.output.folder import RunFolder
from rl_runner.search import space as spaces
from rl_runner.search.settings import NO_SCORE, SearchConfig, check_job_count
from rl_runner.search.study import Entry, Ledger, open_storage, open_study
from rl_runner.user_code import blaming, import_user_module


class TrialJob(NamedTuple):
    overrides: Sequence[str]
    seed: int | None  # None leaves the seed to the overrides.
    folder: str
    heading: str
    share: float = 1.0  # The run pauses after this share of its steps.


# It runs all the jobs, and returns each group's mean selection score, or NO_SCORE if one failed.
Launch = Callable[[Sequence[Sequence[TrialJob]]], list[float]]
# Given a trial's overrides and its job number, it returns its folder and its seed.
Locate = Callable[[Sequence[str], int], tuple[str, int]]


@dataclass
class OpenTrial:
    trial: optuna.Trial
    entry: Entry
    rung: int  # It is about to train until this many ninths of its steps.


class Search:
    def __init__(
        self,
        settings: SearchConfig,
        swept: Mapping[str, Override],
        fixed: list[str],
        folder: Path,
        locate: Locate,
    ) -> None:
        """`fixed` has the overrides that every trial shares."""
        self.settings, self.folder, self.locate = settings, folder, locate
        self.space = {key: spaces.distribution_of(override) for key, override in swept.items()}
        self.fixed = fixed
        self.rungs = spaces.RUNGS[-1:] if settings.pruner == "none" else spaces.RUNGS
        self.most_trials = settings.most_trials
        if settings.sampler["_target_"] == spaces.GRID:
            size = math.prod(map(len, spaces.grid_of(self.space).values()))
            self.most_trials = min(settings.n_trials or size, size)
            check_job_count(size)
        if settings.seeds > 1 and "++seed" in self.space:
            raise UserError("hydra.sweeper.seeds gives each trial its seeds, so do not sweep seed.")
        self.extend_space = None
        if name := settings.custom_search_space:
            import_user_module(name.partition(".")[0])
            with blaming("Cannot load hydra.sweeper.custom_search_space"):
                self.extend_space = get_method(name)

    def open(self) -> None:
        """Open the study, and take up the trials that a stopped command left unfinished."""
        settings = self.settings
        storage = open_storage(
            settings.storage or f"sqlite:///{self.folder.resolve() / 'study.db'}"
        )
        name = settings.study_name or "rl_runner"
        self.ledger = ledger = Ledger.read(self.folder, name)
        if ledger.trials and len(ledger.trials[0].seeds) != settings.seeds:
            raise UserError(
                f"The trials in {self.folder} have hydra.sweeper.seeds="
                f"{len(ledger.trials[0].seeds)}, and cannot be ranked with others. Keep that "
                "number, or choose another `out`."
            )
        self.study = open_study(storage, name, pruner=spaces.make_pruner(settings.pruner))
        trials = self.study.trials
        if any(entry.number >= len(trials) for entry in ledger.trials):
            raise UserError(
                f"The study has lost trials that {self.folder} holds. Give hydra.sweeper.storage "
                "the database that the search began with, or choose another `out`."
            )
        self.study.sampler = spaces.make_sampler(settings.sampler, self.space, len(trials))
        for key, now in self.space.items():
            for earlier in (trial for trial in trials if key in trial.distributions):
                try:
                    optuna.distributions.check_distribution_compatibility(
                        earlier.distributions[key], now
                    )
                except ValueError:
                    raise UserError(
                        f"This study has drawn {key.lstrip('+')} from other choices. Keep those, "
                        "or choose another `out`."
                    ) from None
        study_id, self.open_trials = storage.get_study_id_from_name(name), []
        for entry in ledger.trials:
            if (stored := trials[entry.number]).state == TrialState.RUNNING:
                trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, entry.number)
                rung = min(rung for rung in self.rungs if rung > (stored.last_step or 0))
                self.open_trials.append(OpenTrial(optuna.Trial(self.study, trial_id), entry, rung))

    def run(self, launch: Launch, width: int, master: DictConfig) -> None:
        """Spend the budget, with `width` trials at a time."""
        self.began = time.monotonic() - self.ledger.seconds
        while batch := self._next_batch(width, master):
            scores = launch([self._jobs(own) for own in batch])
            for own, score in zip(batch, scores, strict=True):
                self._judge(own, score)
            self.ledger.seconds = time.monotonic() - self.began
            self.ledger.write(self.folder)

    def _next_batch(self, width: int, master: DictConfig) -> list[OpenTrial]:
        """A batch's trials are at the same stage, so that none keeps the others waiting."""

        def at(rung: int) -> list[OpenTrial]:
            return [own for own in self.open_trials if own.rung == rung][:width]

        for rung in reversed(self.rungs):
            if len(at(rung)) == width:
                return at(rung)
        while len(at(self.rungs[0])) < width and self._has_budget():
            self._begin_trial(master)
        return next(filter(None, map(at, self.rungs)), [])

    def _has_budget(self) -> bool:
        begun = len(self.ledger.trials) - self.ledger.answered
        in_time = time.monotonic() - self.began < (self.settings.timeout or math.inf)
        return begun < self.most_trials and (in_time or not begun)

    def _begin_trial(self, master: DictConfig) -> None:
        trial = self.study.ask()
        spaces.suggest(trial, self.space)
        if self.extend_space:
            with blaming("hydra.sweeper.custom_search_space failed"):
                self.extend_space(master, trial)
        overrides = [*self.fixed, *(f"{key}={value}" for key, value in trial.params.items())]
        # The folder may hold other runs, so the numbers go on from theirs.
        taken = [entry.folder for entry in self.ledger.trials]
        taken += [path.name for path in self.folder.iterdir()]
        number = max([len(self.ledger.trials), *(int(n) + 1 for n in taken if n.isdecimal())])
        folder, seed = self.locate(overrides, number)
        folder = f"{folder}-{number}" if folder in taken else folder
        entry = Entry(trial.number, folder, overrides, [*range(seed, seed + self.settings.seeds)])
        self.ledger.trials.append(entry)
        self.ledger.write(self.folder)
        self.open_trials.append(OpenTrial(trial, entry, self.rungs[0]))

    def _jobs(self, own: OpenTrial) -> list[TrialJob]:
        entry, ledger, share = own.entry, self.ledger, own.rung / self.rungs[-1]
        heading = f"Trial {ledger.trials.index(entry) + 1}"
        if self.settings.n_trials or not self.settings.timeout:
            heading += f" of {ledger.answered + self.most_trials}"
        if len(entry.seeds) == 1:
            return [TrialJob(entry.overrides, None, entry.folder, heading, share)]
        return [
            TrialJob(entry.overrides, seed, folder, f"{heading}, seed {seed}", share)
            for folder, seed in entry.runs().items()
        ]

    def _judge(self, own: OpenTrial, score: float) -> None:
        if score == NO_SCORE or own.rung == self.rungs[-1]:
            self._close(own, values=score)
            return
        own.trial.report(score, own.rung)
        if not own.trial.should_prune():
            own.rung = self.rungs[self.rungs.index(own.rung) + 1]
            return
        for name in own.entry.runs():
            folder = RunFolder(self.folder / name)
            if (summary := folder.read_summary()).get("status") == "paused":
                folder.write_summary(summary | {"status": "pruned"})
        print(f"{self.folder / own.entry.folder} is pruned.", flush=True)
        self._close(own, state=TrialState.PRUNED)

    def _close(self, own: OpenTrial, **outcome: object) -> None:
        self.open_trials.remove(own)
        # The grid sampler raises this after its last trial, which is recorded all the same.
        harmless = [RuntimeError] * (self.settings.sampler["_target_"] == spaces.GRID)
        with suppress(*harmless):
            self.study.tell(own.trial, **outcome)  # type: ignore[arg-type]
