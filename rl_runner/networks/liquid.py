"""What the LTC and the CfC share: the wirings of `ncps`, and its mixed memory."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from ncps import wirings
from ncps.torch.lstm import LSTMCell
from torch import Tensor

from rl_runner.errors import UserError
from rl_runner.interfaces import Core
from rl_runner.networks.layered import LayeredConfig
from rl_runner.settings import setting

WIRINGS = ("auto_ncp", "ncp", "random", "full")


@dataclass
class LiquidConfig(LayeredConfig):
    units: int = setting(48, "The number of neurons.", low=1, high=4096)
    motor_units: int = setting(
        32, "The number of neurons that a wiring gives to the head to read.", low=1
    )
    sparsity: float = setting(
        0.5, "The sparsity level of the `auto_ncp` and `random` wirings.", low=0.1, high=0.9
    )
    wiring_seed: int = setting(
        22222, "The seed that decides the wiring alone.", low=0, high=2**32 - 1
    )
    wiring: str | None = setting(
        None,
        "The `ncps` wiring that joins the neurons. Null gives one dense cell with a backbone.",
        choices=WIRINGS,
    )
    command_units: int = setting(
        6, "The `ncp` wiring has this many command neurons. The rest are inter neurons.", low=1
    )
    command_synapses: int = setting(
        6, "The `ncp` wiring has this many synapses among its command neurons.", low=0, high=10**6
    )
    fanout: int = setting(
        3,
        "In the `ncp` wiring, an input or an inter neuron feeds this many neurons of the next "
        "layer, and a motor neuron reads this many.",
        low=1,
    )
    mixed_memory: bool = setting(
        False, "An LSTM cell updates the neurons before each step, and keeps a memory of its own."
    )

    def __post_init__(self) -> None:
        if self.wiring is None:
            return
        others = {"auto_ncp": 3, "ncp": self.command_units + self.fanout}.get(self.wiring, 0)
        if self.motor_units > self.units - others:
            room = self.units - others
            raise UserError(
                f"network.motor_units={self.motor_units} does not fit in network.units={self.units}"
                f": network.wiring={self.wiring} needs {others} other neurons. "
                + (f"Use at most {room} motor units." if room > 0 else "Use more units.")
            )
        if self.wiring == "ncp" and self.fanout > self.command_units:
            raise UserError(
                f"network.fanout={self.fanout} is more than network.command_units="
                f"{self.command_units}, which it chooses among. Lower the first."
            )

    @abstractmethod
    def build_neurons(self, input_size: int) -> Core:
        """Make the core without its mixed memory."""

    def build_core(self, input_size: int) -> Core:
        neurons = self.build_neurons(input_size)
        return MixedMemory(neurons, input_size) if self.mixed_memory else neurons

    def build_wiring(self) -> wirings.Wiring:
        units, motor_units, seed = self.units, self.motor_units, self.wiring_seed
        if self.wiring == "full":
            return wirings.FullyConnected(units, motor_units, seed)
        if self.wiring == "random":
            return wirings.Random(units, motor_units, self.sparsity, seed)
        if self.wiring == "auto_ncp":
            return wirings.AutoNCP(units, motor_units, self.sparsity, seed)
        return wirings.NCP(
            inter_neurons=units - self.command_units - motor_units,
            command_neurons=self.command_units,
            motor_neurons=motor_units,
            sensory_fanout=self.fanout,
            inter_fanout=self.fanout,
            recurrent_command_synapses=self.command_synapses,
            motor_fanin=self.fanout,
            seed=seed,
        )


class MixedMemory(Core):
    """The state is the neurons' own, followed by the LSTM's memory (Lechner and Hasani, 2020)."""

    def __init__(self, neurons: Core, input_size: int) -> None:
        super().__init__()
        self.neurons, self.lstm = neurons, LSTMCell(input_size, neurons.state_size)
        self.state_size, self.output_size = 2 * neurons.state_size, neurons.output_size

    def forward(
        self, x: Tensor, state: Tensor, first: Tensor, elapsed: Tensor
    ) -> tuple[Tensor, Tensor]:
        carried, never = (~first).unsqueeze(-1).to(x.dtype), torch.zeros_like(first[:1])
        (hidden, memory), outputs = state.chunk(2, dim=-1), []
        for x_now, kept, interval in zip(x, carried, elapsed, strict=True):
            hidden, memory = self.lstm(x_now, (hidden * kept, memory * kept))
            y, hidden = self.neurons(x_now[None], hidden, never, interval[None])
            outputs.append(y)
        return torch.cat(outputs), torch.cat([hidden, memory], dim=-1)
