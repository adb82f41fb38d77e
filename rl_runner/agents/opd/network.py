"""`network=opd`: the order-execution network of Fang et al. (2021), shared by actor and critic."""

from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn

from rl_runner.errors import UserError
from rl_runner.interfaces import Core, CoreConfig
from rl_runner.settings import setting

BLOCK_BARS, BAR_FEATURES, PRIVATE_FEATURES = 30, 6, 2


@dataclass
class OpdNetworkConfig(CoreConfig):
    whole_network: ClassVar[bool] = True
    sees_whole_day: ClassVar[bool] = False

    channels: int = setting(3, "The channels of the convolution over each step's bars.", low=1)
    kernel_size: int = setting(3, "The width of that convolution, in bars.", low=1, high=BLOCK_BARS)
    market_units: int = setting(64, "The width of the layer and the GRU that read the bars.", low=1)
    private_units: int = setting(
        64, "The width of the layer and the GRU that read the private state.", low=1
    )
    trunk_sizes: list[int] = setting(
        [64, 32], "The widths of the ReLU layers that join the two GRUs.", low=1
    )

    def build(self, input_size: int) -> Core:
        per_step = BLOCK_BARS * BAR_FEATURES + PRIVATE_FEATURES
        steps, left = divmod(input_size - PRIVATE_FEATURES - 1, per_step)
        if left or steps < 1:
            raise UserError(
                "network=opd reads an order's bars and private state, and this task shows neither. "
                "Use env=execution, or network=mlp."
            )
        return OpdNetwork(self, steps)

    @property
    def recurrent(self) -> bool:
        return False  # Each observation holds its whole history.


class OpdTeacherConfig(OpdNetworkConfig):
    sees_whole_day = True


def teacher_core(core: CoreConfig) -> CoreConfig:
    """Return the core of a student's teacher."""
    return OpdTeacherConfig(**asdict(core)) if isinstance(core, OpdNetworkConfig) else core


class History(nn.Module):
    """Embeds the rows of a table, and reads them with a GRU."""

    def __init__(self, layers: list[nn.Module], units: int) -> None:
        super().__init__()
        self.embed, self.gru = nn.Sequential(*layers), nn.GRU(units, units, batch_first=True)

    def forward(self, rows: Tensor, last: Tensor) -> Tensor:
        """Map rows[N, R, ...] to the GRU's output[N, units] at each one's row last[N]."""
        outputs, _ = self.gru(self.embed(rows.flatten(0, 1)).unflatten(0, rows.shape[:2]))
        return outputs.gather(1, last.view(-1, 1, 1).expand(-1, 1, outputs.shape[2])).squeeze(1)


class TimeConvolution(nn.Linear):
    """Maps [N, bars, features] to [N, positions, channels]. Conv1d is slower at this size."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__(width * BAR_FEATURES, channels)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(
            input.flatten(1).unfold(1, self.in_features, BAR_FEATURES).contiguous()
        )


class OpdNetwork(Core):
    def __init__(self, config: OpdNetworkConfig, steps: int) -> None:
        super().__init__()
        self.steps, self.sees_whole_day = steps, config.sees_whole_day
        positions = BLOCK_BARS - config.kernel_size + 1
        convolution = [
            TimeConvolution(config.channels, config.kernel_size),
            nn.ReLU(),
            nn.Flatten(),
        ]
        summary = nn.Linear(positions * config.channels, config.market_units)
        self.market = History([*convolution, summary, nn.ReLU()], config.market_units)
        private = nn.Linear(PRIVATE_FEATURES, config.private_units)
        self.private = History([private, nn.ReLU()], config.private_units)
        sizes = [config.market_units + config.private_units, *config.trunk_sizes]
        self.trunk = nn.Sequential()
        for inputs, outputs in pairwise(sizes):
            self.trunk.extend([nn.Linear(inputs, outputs), nn.ReLU()])
        self.state_size, self.output_size = 0, sizes[-1]

    def forward(
        self, x: Tensor, state: Tensor, first: Tensor, elapsed: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self.feed_forward(x.flatten(0, 1)).unflatten(0, x.shape[:2]), state

    def feed_forward(self, x: Tensor) -> Tensor:
        sizes = [self.steps * BLOCK_BARS * BAR_FEATURES, (self.steps + 1) * PRIVATE_FEATURES, 1]
        bars, private, step = x.split(sizes, dim=-1)
        blocks = bars.unflatten(1, (self.steps, BLOCK_BARS, BAR_FEATURES))
        step = step.squeeze(1).long().clamp(0, self.steps)
        if self.sees_whole_day:
            market = self.market(blocks, torch.full_like(step, self.steps - 1))
        else:  # Behind one blank block, output k has seen exactly k real ones.
            market = self.market(nn.functional.pad(blocks, (0, 0, 0, 0, 1, 0)), step)
        own = self.private(private.unflatten(1, (-1, PRIVATE_FEATURES)), step)
        return self.trunk(torch.cat([market, own], dim=-1))
