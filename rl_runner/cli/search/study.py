"""What a search keeps on disk: Optuna's study, and a ledger of the trials in the sweep's folder."""

import json
import logging
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import optuna
from optuna.exceptions import OptunaError
from optuna.storages import RDBStorage
from sqlalchemy.exc import SQLAlchemyError

from rl_runner.cli.search.settings import SearchConfig
from rl_runner.errors import UserError
from rl_runner.run.output.atomic import write_atomically

log = logging.getLogger(__name__)

SQLITE = "sqlite:///"
MARK = "ranked_by"  # Version 0.1 ranked by final scores, and its studies lack this attribute.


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
            values = json.loads(path.read_bytes())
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


def open_storage(settings: SearchConfig, folder: Path) -> tuple[RDBStorage, str]:
    """Return the database, and the name of a study in it that holds only selection scores."""
    url = settings.storage or f"{SQLITE}{folder.resolve() / 'study.db'}"
    name = settings.study_name or "rl_runner"
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        storage = _upgraded(url)
        earlier = {study.study_name: study for study in storage.get_all_studies()}.get(name)
        if earlier and MARK not in earlier.user_attrs:
            name += "-selection"
            log.warning(
                "The earlier trials of this study hold final scores, so they are not ranked with "
                "the new ones, which form the study %s.",
                name,
            )
        return storage, name
    except (SQLAlchemyError, OptunaError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"Cannot open the study at {url}: {cause}") from None


def open_study(storage: RDBStorage, name: str, **tools: Any) -> optuna.Study:
    study = optuna.create_study(
        storage=storage, study_name=name, direction="maximize", load_if_exists=True, **tools
    )
    study.set_user_attr(MARK, "selection_score")
    return study


def _upgraded(url: str) -> RDBStorage:
    """The database of an older Optuna is left as it is, and a copy of it is used."""
    path = Path(url.removeprefix(SQLITE))
    is_file = url.startswith(SQLITE)
    if not (is_file and path.exists() and path.stat().st_size) or _is_current(url):
        try:
            return RDBStorage(url)
        except RuntimeError:
            raise UserError(
                f"The database at {url} is an older Optuna's. Copy it, run `optuna storage "
                "upgrade` on the copy, and give hydra.sweeper.storage that."
            ) from None
    copy = path.with_stem(f"{path.stem}-upgraded")
    if not copy.exists():
        unfinished = shutil.copyfile(path, copy.with_name(f".{copy.name}.partial"))
        storage = _unchecked(f"{SQLITE}{unfinished}")
        storage.upgrade()
        storage.engine.dispose()
        unfinished.replace(copy)
        log.warning("%s is an older Optuna's, so the search goes on in a copy, %s.", path, copy)
    return RDBStorage(f"{SQLITE}{copy}")


def _is_current(url: str) -> bool:
    storage = _unchecked(url)
    return storage.get_current_version() == storage.get_head_version()


def _unchecked(url: str) -> RDBStorage:
    return RDBStorage(url, skip_compatibility_check=True, skip_table_creation=True)
