"""The arguments that `gymnasium.make` passes to one of our own tasks."""

from typing import Any, TypeVar

from rl_runner.errors import UserError, suggest
from rl_runner.settings import UnknownKeyError, parse

T = TypeVar("T")


def read_arguments(schema: type[T], render_mode: str | None, settings: dict[str, Any]) -> T:
    if render_mode not in (None, "rgb_array"):
        raise UserError(f"render_mode must be None or 'rgb_array', not {render_mode!r}.")
    try:
        return parse(schema, settings)
    except UnknownKeyError as error:
        raise UserError(f"{error}{suggest(error.key, vars(schema()))}") from None
