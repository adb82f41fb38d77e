"""`python -m rl_runner`, except that SIGUSR1 makes it hang outside any collective."""

import signal
import time

from rl_runner.cli.train import main

if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, lambda *_: hang())
    from rl_runner.experience.collector import Collector

    def hang():
        Collector.play = lambda *_: time.sleep(1000)

    main(joins_tasks=True)
