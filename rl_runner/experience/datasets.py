"""Local Minari datasets: reading one's episodes, and writing one. Nothing is ever downloaded."""

import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import flatdim, unflatten
from torch import Tensor

from rl_runner import spaces
from rl_runner.errors import RunError, UserError, require_extra, suggest
from rl_runner.interfaces import Observation, TaskSpec

INFO_KEYS = {"mask": "action_mask", "privileged": "privileged", "elapsed": "elapsed"}
OVERSHOOT = 0.1  # An action is clipped if it passes a bound by at most this share of its range.


class Episode(NamedTuple):
    """One episode of T steps."""

    observation: Observation  # [T + 1]
    action: Tensor  # [T, ...] is in the task's own units.
    reward: Tensor  # [T]
    is_terminated: bool  # If not, it was truncated.


class Dataset:
    def __init__(self, source: str, spec: TaskSpec) -> None:
        """Open a dataset by its id or its folder, and refuse it unless it has the task's spaces."""
        require_extra("algo.demonstrations", "minari", "minari", "h5py")
        from minari import MinariDataset
        from minari.dataset.minari_storage import MinariStorage

        self.source, self.spec, self.folder = source, spec, _find(source)
        with self._reading():
            # Minari would otherwise find the spaces by running the code that the dataset names.
            described = MinariStorage.read_raw_metadata(self.folder)
            if not {"observation_space", "action_space"} <= described.keys():
                raise ValueError("it does not record its spaces")
            self.minari = MinariDataset(self.folder)
            self.steps = int(self.minari.total_steps)
        if not self.steps:
            raise UserError(f"The dataset {source} holds no steps. Record some episodes first.")
        for name in ("observation_space", "action_space"):
            there, here = getattr(self.minari, name), getattr(spec, name)
            has_bounds = name == "action_space"
            if _form(there, has_bounds) != _form(here, has_bounds):
                raise UserError(
                    f"The dataset {source} has the {name.replace('_', ' ')} {there}, and this task "
                    f"has {here}. Record it on this task, with the same wrappers."
                )

    def episodes(self) -> Iterator[Episode]:
        with self._reading():
            for stored in self.minari.iterate_episodes():
                if len(stored.rewards):
                    yield self._episode(stored)

    def _episode(self, stored: Any) -> Episode:
        """An episode ends at its first flag. Any later rows are padding, and are not read."""
        rows, space, infos = len(stored.rewards), self.spec.action_space, stored.infos or {}
        terminated = np.asarray(stored.terminations, bool).reshape(rows)
        flagged = np.flatnonzero(terminated | np.asarray(stored.truncations, bool).reshape(rows))
        count = int(flagged[0]) + 1 if len(flagged) else rows
        flatten = spaces.Flattener(self.spec.observation_space)
        features = flatten(stored.observations, (rows + 1,))[: count + 1]
        action = np.reshape(stored.actions, (rows, *(space.shape or ())))[:count]
        reward = np.asarray(stored.rewards, np.float32).reshape(rows)[:count]
        for name, values in {"observation": features, "action": action, "reward": reward}.items():
            if not np.isfinite(values).all():
                raise ValueError(f"episode {stored.id} has a {name} that is not a finite number")
        if len(outside := _outside(action, space)):
            raise ValueError(
                f"episode {stored.id} has the action value {outside[0]:.4g}, which is outside the "
                f"task's {space}. Store the actions as the task took them, in its own units"
            )
        parts = {
            name: torch.tensor(infos[key], dtype=torch.bool if name == "mask" else torch.float32)
            for name, key in INFO_KEYS.items()
            if key in infos and len(infos[key]) == rows + 1
        }
        observation = Observation(torch.from_numpy(features), **parts).at(slice(count + 1))
        actions = torch.tensor(action.astype(space.dtype))
        return Episode(observation, actions, torch.tensor(reward), bool(terminated[count - 1]))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Minari's readers fail in many ways on a damaged file.
            cause = str(error).rstrip(".") or type(error).__name__
            raise UserError(f"Cannot read the dataset {self.source}: {cause}.") from None


def _outside(action: np.ndarray, space: Any) -> np.ndarray:
    """Return the entries of action[T, ...] that the task could not have taken."""
    if isinstance(space, spaces.DISCRETE_SPACES):
        counts, starts = spaces.choices(space)
        values = action.reshape(len(action), -1).astype(np.float64)
        return values[(values < starts) | (values >= starts + counts) | (values % 1 != 0)]
    margin = OVERSHOOT * (space.high - space.low)
    return action[(action < space.low - margin) | (action > space.high + margin)]


def _find(source: str) -> Path:
    from minari.storage import get_dataset_path

    given, root = Path(source).expanduser(), get_dataset_path()
    for folder in (given / "data", given, root / source / "data"):
        if (folder / "metadata.json").is_file():
            return folder
    known = [str(path.parent.parent.relative_to(root)) for path in root.rglob("data/metadata.json")]
    raise UserError(
        f"algo.demonstrations={source} is neither a Minari dataset's folder nor an id in {root}."
        f"{suggest(source, known) or ' Record one with rl-eval, or get one with minari download.'}"
    )


def _form(space: Any, has_bounds: bool) -> Any:
    """Return what two spaces must share. An observation's bounds change nothing for a learner."""
    try:
        leaves = dict(spaces.leaves(space))
    except UserError:
        return None
    described = {path: spaces.to_json(leaf) | {"dtype": None} for path, leaf in leaves.items()}
    for own in described.values():
        for end in own.keys() & {"low", "high"}:
            own[end] = np.float32(own[end]).tolist() if has_bounds else None
    return described


def check_new_dataset(name: str) -> None:
    require_extra("record", "minari", "minari", "h5py")
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.storage import get_dataset_path

    try:
        parse_dataset_id(name)
    except (ValueError, TypeError):
        raise UserError(
            f"record={name} is not a Minari id. Write NAME-vNUMBER, as in record=drone/hover-v0. "
            "The variable MINARI_DATASETS_PATH chooses the folder that holds datasets."
        ) from None
    try:
        path = get_dataset_path(name)
    except OSError as error:
        raise UserError(f"Cannot make {error.filename}. Set MINARI_DATASETS_PATH.") from None
    if path.exists():
        raise UserError(f"{path} is there already, and is never overwritten. Choose another id.")


def write_dataset(name: str, spec: TaskSpec, episodes: Sequence[Episode], player: str) -> Path:
    """Return the new dataset's folder."""
    from minari import create_dataset_from_buffers
    from minari.storage import get_dataset_path

    check_new_dataset(name)
    try:
        with warnings.catch_warnings(action="ignore"):  # Minari asks for an author and the like.
            create_dataset_from_buffers(
                name,
                [_as_buffer(episode, spec) for episode in episodes],
                observation_space=spec.observation_space,
                action_space=spec.action_space,
                algorithm_name=player,
                jpeg_encoding=False,
            )
    except OSError as error:
        shutil.rmtree(get_dataset_path(name), ignore_errors=True)
        raise RunError(f"Cannot write the dataset {name}: {error}.") from None
    return get_dataset_path(name)


def _as_buffer(episode: Episode, spec: TaskSpec) -> Any:
    from minari.data_collector import EpisodeBuffer

    leaves = [leaf for _, leaf in spaces.leaves(spec.observation_space)]
    pieces = episode.observation.features.split([flatdim(leaf) for leaf in leaves], dim=1)
    observations = [
        np.stack([unflatten(leaf, row) for row in piece.numpy()])
        for leaf, piece in zip(leaves, pieces, strict=True)
    ]
    is_last = np.arange(len(episode.reward)) == len(episode.reward) - 1
    parts = {key: getattr(episode.observation, name) for name, key in INFO_KEYS.items()}
    return EpisodeBuffer(
        observations=spaces.nest(spec.observation_space, iter(observations)),
        actions=spaces.to_actions(spec.action_space, episode.action.numpy()),
        rewards=episode.reward.tolist(),
        terminations=(is_last & episode.is_terminated).tolist(),
        truncations=(is_last & (not episode.is_terminated)).tolist(),
        infos={key: part.numpy() for key, part in parts.items() if part is not None},
    )
