"""What a search keeps on disk: Optuna's study, and the list of the trials in the sweep's folder."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
from optuna.exceptions import OptunaError
from optuna.storages import RDBStorage
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.pool import NullPool

from rl_runner.errors import UserError
from rl_runner.run.output.atomic import latest, write_atomically

MARK = "ranked_by"  # A study without this attribute holds other scores than ours.


@dataclass
class Entry:
    number: int  # This is the trial's number in the study.
    folder: str  # It is relative to the sweep's folder.
    overrides: list[str]
    seeds: list[int]

    def runs(self) -> dict[str, int]:
        """Map the folder of each of its runs to that run's seed."""
        if len(self.seeds) == 1:
            return {self.folder: self.seeds[0]}
        return {f"{self.folder}/seed-{seed}": seed for seed in self.seeds}


@dataclass
class Ledger:
    """Several sweeps may share one study, so each lists its own trials, and its own budget."""

    study: str
    trials: list[Entry] = field(default_factory=list)
    answered: int = 0  # A command that came to its end has reported on this many of the trials.
    seconds: float = 0.0  # The other trials have taken this long so far.

    @staticmethod
    def read(folder: Path, study: str) -> "Ledger":
        path = folder / "search.json"
        if not path.exists():
            return Ledger(study)
        try:
            values = json.loads(latest(path).read_bytes())
            ledger = Ledger(**values | {"trials": [Entry(**own) for own in values["trials"]]})
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f"{path} is damaged ({error}). Choose another `out`.") from None
        if ledger.study != study:
            raise UserError(
                f"{folder} holds a search of the study {ledger.study}, not {study}. Choose "
                "another `out`."
            )
        return ledger

    def write(self, folder: Path) -> None:
        write_atomically(folder / "search.json", json.dumps(asdict(self), indent=1).encode())


def open_storage(url: str) -> RDBStorage:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        # Opening a database in the usual way adds tables before it looks at the version.
        if sqlalchemy.inspect(sqlalchemy.create_engine(url, poolclass=NullPool)).has_table(
            "studies"
        ):
            found = RDBStorage(url, skip_compatibility_check=True, skip_table_creation=True)
            if found.get_current_version() != found.get_head_version():
                raise UserError(
                    f"Another version of Optuna wrote the database at {url}, so it is left as it "
                    "is. Choose another `out`, or another hydra.sweeper.storage."
                )
            return found
        return RDBStorage(url)
    except (SQLAlchemyError, OptunaError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"Cannot open the study at {url}: {cause}") from None


def open_study(storage: RDBStorage, name: str, **tools: Any) -> optuna.Study:
    study = optuna.create_study(
        storage=storage, study_name=name, direction="maximize", load_if_exists=True, **tools
    )
    if MARK not in study.user_attrs and study.trials:
        raise UserError(
            f"The trials of the study {name} do not hold selection scores, so new ones cannot be "
            "ranked with them. Choose another hydra.sweeper.study_name."
        )
    study.set_user_attr(MARK, "selection_score")
    return study
