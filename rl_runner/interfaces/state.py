"""Whatever changes during a run has a state, and a checkpoint is made of those states."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol

State = dict[str, Any]  # nested dictionaries with text keys; the leaves are tensors or JSON values


class Stateful(Protocol):
    """Anything that changes during a run. A checkpoint is the states of all such parts."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State, /) -> Any: ...


class Assembly(ABC):
    """A stateful whole whose state is that of its named parts."""

    @abstractmethod
    def parts(self) -> Mapping[str, Stateful]: ...

    def state_dict(self) -> State:
        return {name: part.state_dict() for name, part in self.parts().items()}

    def load_state_dict(self, state: State, /) -> None:
        for name, part in self.parts().items():
            part.load_state_dict(state[name])
