"""One of several ranks, which checks the means that it is given."""

import torch

from rl_runner.backends import ranks
from rl_runner.run.ranks import launch
from rl_runner.run.ranks.group import RankGroup

if __name__ == "__main__":
    ranks.group = group = RankGroup(launch.by_slurm())
    group.connect(60, on_gpu=False)
    torch.manual_seed(0)
    for size in (7, ranks.LARGEST_SWAP):
        everyones = torch.randn(group.count, size)
        mean = ranks.mean(everyones[group.rank])
        torch.testing.assert_close(mean, everyones.mean(0))
        assert (ranks.stacked(mean) == mean).all()
    group.leave()
