"""Who reads which key of a Dict observation. The actor never reads a privileged one by accident."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from gymnasium.spaces import Dict, Space

from rl_runner.errors import UserError, suggest
from rl_runner.settings import setting

ACTOR_NAMES = ("policy", "actor", "state")
PRIVILEGED_NAMES = ("critic", "privileged", "privileged_state", "teacher")


@dataclass
class GroupsConfig:
    actor: list[str] = setting(
        [],
        "The keys of a Dict observation that the actor reads. Empty is all of them, unless one is "
        f"named {', '.join(PRIVILEGED_NAMES)}: the actor then reads {', '.join(ACTOR_NAMES)}.",
    )
    critic: list[str] = setting(
        [], "The keys that a critic reads as well. Empty is those with a privileged name."
    )
    teacher: list[str] = setting(
        [], "The keys that the teacher of algo=opd reads. Empty is `teacher`, or else the critic's."
    )


class View(NamedTuple):
    """Some keys of a Dict, or the whole observation if `keys` is None. One key is not nested."""

    keys: tuple[str, ...] | None
    space: Space[Any]

    @property
    def groups(self) -> dict[str, Space[Any]]:
        whole: Any = self.space
        keys = self.keys or ()
        return {key: whole if len(keys) == 1 else whole[key] for key in keys}

    def pick(self, observation: Any) -> Any:
        if self.keys is None or len(self.keys) > 1:
            return observation
        try:
            return observation[self.keys[0]]
        except (LookupError, TypeError):
            raise UserError(f"The observation lacks its declared key {self.keys[0]!r}.") from None


def choose_views(
    space: Space[Any], groups: GroupsConfig, for_teacher: bool
) -> tuple[View, View | None, list[str]]:
    """Return the actor's view, any privileged one, and a note that says who reads what."""
    keys = list(space) if isinstance(space, Dict) else []
    for role, listed in vars(groups).items():
        for key in (key for key in listed if key not in keys):
            has = f"only {', '.join(keys)}" if keys else f"no keys, since it is {space}"
            raise UserError(
                f"env.groups.{role} lists {key}, but the observation has {has}.{suggest(key, keys)}"
            )
    hidden = {*groups.critic, *groups.teacher} | {key for key in keys if key in PRIVILEGED_NAMES}
    if not isinstance(space, Dict) or not (hidden or groups.actor):
        return View(None, space), None, []
    actor = groups.actor or _usual_actor(keys, hidden)
    named = [key for key in keys if key in PRIVILEGED_NAMES and key not in actor]
    critic = groups.critic or [key for key in named if key != "teacher"]
    teacher = groups.teacher or [key for key in named if key == "teacher"]
    role, privileged = ("teacher", teacher or critic) if for_teacher else ("critic", critic)
    note = f"The actor reads {', '.join(actor)}."
    if privileged:
        note += f" The {role}'s privileged view is {', '.join(privileged)}."
    # A lone key stays nested, as it is where no groups are chosen.
    actors = View(None, space) if len(keys) == 1 else _view(space, actor)
    return actors, _view(space, privileged) if privileged else None, [note]


def _usual_actor(keys: list[str], hidden: set[str]) -> list[str]:
    left = [key for key in keys if key not in hidden and key != "action_mask"]
    if len(left) == 1 and left[0] in ACTOR_NAMES:
        return left
    guess = [key for key in left if key in ACTOR_NAMES][:1] or left or ["KEY"]
    raise UserError(
        f"The observation has the keys {', '.join(keys)}, and {', '.join(sorted(hidden))} must be "
        "kept from the actor. It is unclear which of the others it may read, so list those, as in "
        f"env.groups.actor=[{','.join(guess)}]."
    )


def _view(space: Dict, listed: list[str]) -> View:
    keys = tuple(key for key in space if key in listed)
    return View(keys, space[keys[0]] if len(keys) == 1 else Dict([(k, space[k]) for k in keys]))
