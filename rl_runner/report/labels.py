"""Short names for settings, made of what the user varied and not of what presets then changed."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from rl_runner.errors import UserError, suggest
from rl_runner.report.runs import Keys, Run

KINDS = ("algo.kind", "network.kind", "encoder.kind", "env.kind")
CHOICES = ("algo", "network", "encoder", "preset")
SELF_EVIDENT = ("algo", "network")  # A label shows only the value of these.


def spell(keys: Keys) -> str:
    return " ".join(f"{key.removesuffix('.kind')}={value}" for key, value in keys.items())


def shortened(label: str) -> str:
    """A search's numbers have 17 digits, of which a legend needs few."""
    return re.sub(r"(?<==)\d\.\d{6,}(e-?\d+)?\b", lambda found: f"{float(found[0]):.4g}", label)


def differing(own: Keys, everyone: Sequence[Keys]) -> Keys:
    """Return the keys that differ. Keys that another kind of algorithm lacks do not count."""

    def differs(key: str, other: Keys) -> bool:
        if key in other:
            return other[key] != own[key]
        kind = f"{key.partition('.')[0]}.kind"
        return other.get(kind) == own.get(kind)

    keys = [key for key in own if any(differs(key, other) for other in everyone)]
    return {key: own[key] for key in sorted(keys, key=lambda key: key not in KINDS)}


def labels_of(tasks: Sequence[Sequence[Run]]) -> list[list[str]]:
    """Given one run of each setting of each task, name the settings alike in all the tasks."""
    runs = [run for task in tasks for run in task]
    keys = dict.fromkeys([*CHOICES, *(key for run in runs for key in run.typed)])
    varied = [key for key in keys if any(_was_varied(key, task) for task in tasks)]

    def choices(run: Run) -> list[str | None]:
        return [_given(run, key) for key in CHOICES if key in varied]

    def label(run: Run) -> str:
        words, peers = [], [other for other in runs if choices(other) == choices(run)]
        for key in varied:
            value = _given(run, key)
            if value is None and any(key in peer.typed for peer in peers):
                defaults = {peer.setting.get(key) for peer in peers if key not in peer.typed}
                value = defaults.pop() if len(defaults) == 1 else "default"
            if value is not None:
                words.append(value if key in SELF_EVIDENT else f"{key}={value}")
        return " ".join(words)

    return [_made_distinct([label(run) for run in task], task) for task in tasks]


def renamed(names: Sequence[str], new_names: Mapping[str, str]) -> list[str]:
    result = [new_names.get(name, new_names.get(shortened(name), name)) for name in names]
    if len(set(result)) < len(set(names)):
        repeated = Counter(result).most_common(1)[0][0]
        raise UserError(f"--label gives the name {repeated!r} twice. Give each a name of its own.")
    return result


def check_known(new_names: Mapping[str, str], names: Sequence[str]) -> None:
    short = list(dict.fromkeys(map(shortened, names)))
    for name in new_names:
        if name not in (*names, *short):
            hint = suggest(name, short) or f" The names are {', '.join(map(repr, short))}."
            raise UserError(f"--label names {name!r}, and no setting or task is called so.{hint}")


def _given(run: Run, key: str) -> str | None:
    """Return a key's value if the user gave it, spelt alike however it was typed."""
    if key in CHOICES:
        return run.typed.get(key)
    return run.setting.get(key) if key in run.typed else None


def _was_varied(key: str, task: Sequence[Run]) -> bool:
    values = {run.setting.get(key) for run in task}
    return len({_given(run, key) for run in task}) > 1 and (key in CHOICES or len(values) > 1)


def _made_distinct(labels: list[str], task: Sequence[Run]) -> list[str]:
    """Settings can also differ by what no command shows, such as an edited YAML file."""
    distinct = []
    for label, run in zip(labels, task, strict=True):
        namesakes = [other.setting for own, other in zip(labels, task, strict=True) if own == label]
        more = spell(differing(run.setting, namesakes))
        distinct.append(f"{label} {more}".strip() or run.typed["algo"])
    return distinct
