"""PPO on a GPU with its task there too: a whole iteration is one CUDA graph."""

import logging
import warnings
from typing import Any

import torch

from rl_runner.agents.figures import Figures
from rl_runner.agents.ppo import Ppo

log = logging.getLogger(__name__)


class CapturedPpo(Ppo):
    """The first iteration compiles and checks kernels, and the second shows whether anything waits
    for the GPU, which a graph cannot hold. If nothing does, the third is captured."""

    iterations = 0
    capturable = False
    graph: torch.cuda.CUDAGraph | None = None
    outputs: tuple[Figures, Any]  # tensors that each replay fills anew

    def play_and_learn(self) -> Figures:
        self.iterations += 1
        if self.iterations <= 2:
            return self.warm_up()
        if self.iterations == 3 and self.capturable:
            self.capture()
        if self.graph is None:
            return super().play_and_learn()
        self.graph.replay()
        figures, played = self.outputs
        self.collector.unreviewed.append(played)
        return figures

    def warm_up(self) -> Figures:
        """On a stream of its own, as capturing will be."""
        stream, mode = torch.cuda.Stream(), torch.cuda.get_sync_debug_mode()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                figures = super().play_and_learn()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.current_stream().wait_stream(stream)
        waits = [w for w in caught if "called a synchronizing" in str(w.message)]
        self.capturable = not waits
        if waits and self.iterations == 2:
            log.warning(
                "NO CUDA GRAPH, so training is slower: %s, line %d, waits for the GPU.",
                *(waits[0].filename, waits[0].lineno),
            )
        return figures

    def capture(self) -> None:
        """Capturing runs nothing, so a failure leaves the run as it was."""
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph):
                figures = super().play_and_learn()
        except RuntimeError as error:
            self.collector.unreviewed.clear()
            log.warning("NO CUDA GRAPH, so training is slower: capturing failed. %s", error)
        else:
            self.graph, self.outputs = graph, (figures, self.collector.unreviewed.pop())
