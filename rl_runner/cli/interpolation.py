"""Resolving `${...}` in a config, within a limit, which OmegaConf itself does not have."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import MISSING, DictConfig, OmegaConf

from rl_runner.errors import UserError
from rl_runner.run.checkpoints.trust import text_values

MOST_REFERENCES = 1000
REFERENCE = re.compile(
    r"\$\{\s*(?:oc\.(?:select|dict\.values):\s*['\"]?)?(\.*)([\w.\[\]-]+)(?![\w.:])"
)


def resolved(values: dict[str, Any], hydra: DictConfig) -> dict[str, Any]:
    """Return `values` with each interpolation resolved. They may refer to Hydra's section too."""
    if not any("${" in text or text == MISSING for _, text in text_values(values)):
        return values
    config = OmegaConf.create(values | {"hydra": OmegaConf.to_container(hydra)})
    check_interpolations(OmegaConf.to_container(config))
    with current_hydra_config(config):
        return {key: _plain(config[key]) for key in values}


@contextmanager
def current_hydra_config(config: Any) -> Iterator[None]:
    """Let `${hydra:KEY}` read this config. The caller may be a Hydra application with its own."""
    current = HydraConfig.instance()
    theirs, current.cfg = current.cfg, config
    try:
        yield
    finally:
        current.cfg = theirs


def check_interpolations(values: Any) -> None:
    """Refuse references that go round in a circle, or that multiply as they are followed."""
    texts = {tuple(key.split(".")): text for key, text in text_values(values) if "${" in text}
    # Hydra's record of the command line only repeats the keys that it set.
    pending = [(path, path) for path in texts if path[:2] != ("hydra", "overrides")]
    for _ in range(MOST_REFERENCES):
        if not pending:
            return
        origin, path = pending.pop()
        for dots, name in REFERENCE.findall(texts[path]):
            target = (path[: -len(dots)] if dots else ()) + tuple(re.findall(r"[\w-]+", name))
            pending += [(origin, p) for p in texts if p[: len(target)] == target[: len(p)]]
        if len(pending) > MOST_REFERENCES:
            break
    raise UserError(
        f"{'.'.join(origin)} refers to itself through interpolations, or the config follows more "
        f"than {MOST_REFERENCES:,} of them. Write a plain value in place of one."
    )


def _plain(value: Any) -> Any:
    if OmegaConf.is_config(value):
        return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
    return value
