"""The files and trackers that a run's metrics go to."""

from contextlib import ExitStack, closing

from rl_runner.run.config import RunConfig
from rl_runner.run.output.episodes_csv import EpisodeLog
from rl_runner.run.output.folder import RunFolder
from rl_runner.run.output.logs import Row, TensorBoardWriter, Writer
from rl_runner.run.output.metrics_csv import CsvWriter
from rl_runner.run.output.trackers import Tracker


class Writers:
    """Making this checks the user's own writer. Nothing is written until `open`."""

    def __init__(self, config: RunConfig, folder: RunFolder) -> None:
        self.config, self.folder = config, folder
        self.make_own = make = config.writer.load("folder", "config") if config.writer else None
        if make and isinstance(make.func, type) and issubclass(make.func, Tracker):
            make.func.check(**make.keywords)
        self.writers: list[Writer] = []
        self.episodes: EpisodeLog | None = None

    def open(self, steps: int, cleanup: ExitStack) -> None:
        """Drop any rows after `steps`, where the run now starts."""
        folder = self.folder

        def add(writer: Writer) -> None:
            self.writers.append(cleanup.enter_context(closing(writer)))

        add(CsvWriter(folder.metrics, steps))
        add(TensorBoardWriter(folder.tensorboard, steps))
        if self.config.log_episodes:
            self.episodes = EpisodeLog(folder.episodes, steps)
        if self.make_own:
            add(self.make_own(folder=folder.path, config=self.config.to_dict()))

    def write(self, steps: int, row: Row) -> None:
        for writer in self.writers:
            writer.write(steps, row)
