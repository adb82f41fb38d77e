"""An optimiser's state in checkpoint form. Its settings always come from the config."""

from torch.optim import Optimizer

from rl_runner.interfaces import State


def optimizer_state(optimizer: Optimizer) -> State:
    return {str(index): moments for index, moments in optimizer.state_dict()["state"].items()}


def load_optimizer_state(optimizer: Optimizer, state: State) -> None:
    moments = {int(index): values for index, values in state.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
