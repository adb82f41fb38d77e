"""A user's own encoder, core, batched task, log writer or algorithm, which a `_target_` names.

The other keys of such a file are gathered in `arguments` and passed to the target. An algorithm's
target is a config class instead, so its keys are checked just as ours are.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, make_dataclass, replace
from functools import partial
from inspect import signature
from typing import Any, NoReturn

from gymnasium import Space
from torch import nn

from rl_runner.adapters.checks import check_task
from rl_runner.errors import UserError
from rl_runner.interfaces import (
    AgentConfig,
    BatchedEnv,
    Core,
    CoreConfig,
    Encoder,
    EncoderConfig,
    Layout,
    TaskConfig,
)
from rl_runner.networks.layered import with_layers
from rl_runner.networks.own_encoder import OwnEncoder
from rl_runner.settings import parse, setting
from rl_runner.user_code import blaming, constructor


@dataclass
class Target:
    _target_: str = setting("", "The dotted name of a class or function.")
    arguments: dict[str, Any] = setting({}, "These are all the other keys of its file.")

    def load(self, *later: str) -> partial[Any]:
        """Return the target with its arguments, once it is known to take the `later` ones too."""
        target = constructor(self._target_, self.arguments)
        with blaming(f"Cannot make {self._target_}"):
            signature(target.func).bind(**target.keywords | dict.fromkeys(later))
        return target

    def make(self, base: type, **given: Any) -> Any:
        with blaming(f"Cannot make {self._target_}"):
            made = self.load(*given)(**given)
        if not isinstance(made, base):
            raise UserError(f"{self._target_} must give an rl_runner.interfaces.{base.__name__}.")
        return made


@dataclass
class CustomCoreConfig(Target, CoreConfig):
    feed_forward: bool = setting(False, "Declare that the core keeps no state.")

    def build(self, input_size: int) -> Core:
        ours = self._layout_keys()
        bare = replace(self, arguments={k: v for k, v in self.arguments.items() if k not in ours})
        core = with_layers(self.layout, lambda size: bare.make(Core, input_size=size), input_size)
        if self.feed_forward and core.state_size:
            raise UserError(f"{self._target_} has a state, so set network.feed_forward=false.")
        return core

    @property
    def recurrent(self) -> bool:
        return not self.feed_forward

    @property
    def layout(self) -> Layout:
        return parse(Layout, {key: self.arguments[key] for key in self._layout_keys()}, "network")

    def _layout_keys(self) -> set[str]:
        """Return the file's keys that ask for a layout. A core keeps any that it names itself."""
        keys = self.arguments.keys() & {entry.name for entry in fields(Layout)}
        return keys and keys - signature(constructor(self._target_, {}).func).parameters.keys()


@dataclass
class CustomEncoderConfig(Target, EncoderConfig):
    def build(self, space: Space[Any]) -> Encoder:
        module = self.make(object, observation_space=space)
        if not isinstance(module, nn.Module):
            raise UserError(f"The encoder {self._target_} must be a torch.nn.Module.")
        return OwnEncoder(space, module, self._target_)


@dataclass
class CustomTaskConfig(Target, TaskConfig):
    name: str = setting("custom", "The name that run folders know the task by.", incidental=True)

    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        env = self.make(BatchedEnv, num_envs=num_envs)
        if training:
            check_task(env, type(env).__name__)
        return env


@dataclass
class UnloadedAlgorithm(Target, AgentConfig):
    """A user's algorithm as a report reads it: by its keys alone, with nothing imported."""

    kind: str = setting("custom", "The name that presets and run folders know the algorithm by.")

    def _refuse(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise TypeError("A user's algorithm runs only from RunConfig.from_dict(..., trusted=True).")

    build_policy = build_agent = memory = _refuse


def algorithm_schema(target: Any) -> type:
    """Import a user's config class, and return it with a `_target_` key that records its name."""
    schema: Any = constructor(str(target), {}).func
    if not (isinstance(schema, type) and issubclass(schema, AgentConfig)):
        raise UserError(
            f"algo._target_={target} must name a config class, such as a subclass of "
            "rl_runner.agents.OnPolicyConfig."
        )
    missing = [
        *getattr(schema, "__abstractmethods__", ()),
        *["accepts"] * (not hasattr(schema, "accepts")),
    ]
    if missing:
        raise UserError(f"{target} must define {' and '.join(sorted(missing))}.")
    named = ("_target_", str, setting("", "The dotted name of the config class.", fixed=True))
    # Without the decorator, a subclass's keys would be mere attributes, and silently unsettable.
    base = schema if "__dataclass_fields__" in vars(schema) else dataclass(schema)
    return make_dataclass(schema.__name__, [named], bases=(base,))


def gather_arguments(schema: type[Target], section: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the flat keys of a YAML file into those of `schema`."""
    ours = {entry.name for entry in fields(schema)} - {"arguments"}
    arguments = {key: value for key, value in section.items() if key not in ours}
    return {key: section[key] for key in ours & section.keys()} | {"arguments": arguments}


def spread_arguments(section: dict[str, Any]) -> dict[str, Any]:
    """Undo `gather_arguments`."""
    ours = {key: value for key, value in section.items() if key != "arguments"}
    return ours | section["arguments"]
