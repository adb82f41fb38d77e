"""The exported C on a Cortex-M4F in QEMU: its actions, flash, RAM and instructions a step.

With no argument it trains the main job. Otherwise it takes the folders of runs on a drone task.
"""

import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import rl_runner
from benchmarks.runs import command, new_folder, print_table, train
from rl_runner.run.config import RunConfig
from rl_runner.run.output.folder import open_checkpoint

PROGRAMS = "arm-none-eabi-gcc", "arm-none-eabi-size", "qemu-system-arm"
PACKAGES = "gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm"
GCC = (
    "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mfpu=fpv4-sp-d16 -mfloat-abi=hard -O2 -std=c99 "
    "-Wall -Wextra -Werror --specs=nano.specs -nostartfiles -I."
)
BOARD = "-Wl,--section-start=.vectors=0,-Ttext=0x100,-Tdata=0x20000000,--entry=start"
QEMU = (
    "qemu-system-arm -machine mps2-an386 -nodefaults -nic none -display none -serial stdio "
    "-no-reboot -icount shift=7,sleep=off -kernel board.elf"
)
EPISODES, FIRST_SEED, KNOWN_INSTRUCTIONS = 5, 77_000, 1_000_000
MOST_ERROR, MOST_FLASH, MOST_RAM, MOST_INSTRUCTIONS = 1e-4, 64_000, 4_000, 150_000


class Flight(NamedTuple):
    """Each has a row for every step of every episode."""

    observations: np.ndarray
    intervals: np.ndarray
    firsts: np.ndarray
    actions: np.ndarray


class Measured(NamedTuple):
    steps: int
    error: float
    flash: int
    ram: int
    instructions: int  # This is the count of the slowest step.


def fly(run: Path) -> tuple[Flight, int]:
    """Play the run's own task with the loaded policy. Also return the bytes of its state."""
    config = RunConfig.from_dict(open_checkpoint(str(run), prefer="best")[1].config)
    policy, rows = rl_runner.load_policy(run), []
    with closing(config.env.build(1, training=False)) as env:
        for seed in range(FIRST_SEED, FIRST_SEED + EPISODES):
            seen, state, ended = env.reset(seed), None, False
            while not ended:
                observation, first = seen.features[0].numpy(), state is None
                elapsed = 1.0 if seen.elapsed is None else float(seen.elapsed)
                action, state = policy.predict(observation, state, elapsed=elapsed)
                rows.append((observation, elapsed, first, action))
                step = env.step(torch.from_numpy(action)[None])
                seen, ended = step.observation, bool(step.terminated | step.truncated)
    state_bytes = 0 if state is None else state.nbytes
    return Flight(*map(np.float32, zip(*rows, strict=True))), state_bytes


def measure(run: Path) -> Measured:
    folder = new_folder()

    def output(line: str) -> str:
        done = subprocess.run(
            shlex.split(line), cwd=folder, input="", capture_output=True, text=True, timeout=600
        )
        if done.returncode:
            sys.exit(f"{line}\n{done.stderr}")
        return done.stdout

    exporting = [*command("export", ""), f"checkpoint={run}", f"out={folder}/policy.c"]
    subprocess.run(exporting, check=True, stdout=sys.stderr)
    flight, state_bytes = fly(run)
    lines = [f"#define STEPS {len(flight.firsts)}"]
    lines.append(f"#define KNOWN_INSTRUCTIONS {KNOWN_INSTRUCTIONS}")
    for name in ("observations", "intervals", "firsts"):
        values = ", ".join(f"{float(x).hex()}f" for x in getattr(flight, name).flat)
        lines.append(f"static const float {name}[] = {{{values}}};")
    (folder / "episodes.h").write_text("\n".join(lines))

    # Linked alone, the step brings in just the parts of the C library that it needs.
    output(f"{GCC} -Wl,--gc-sections,--entry=policy_step policy.c -lm -o alone.elf")
    text, data, bss = map(int, output("arm-none-eabi-size alone.elf").splitlines()[1].split()[:3])
    shutil.copy(Path(__file__).with_suffix(".c"), folder)
    output(f"{GCC} {BOARD} cortex_m4.c policy.c -lm -o board.elf")
    printed = np.uint32([int(line, 16) for line in output(QEMU).split()])
    known_ticks, stack, rows = (
        printed[0],
        printed[-1],
        printed[1:-1].reshape(len(flight.firsts), -1),
    )
    return Measured(
        steps=len(rows),
        error=float(np.abs(rows[:, 1:].view(np.float32) - flight.actions).max()),
        flash=text + data,
        ram=data + bss + state_bytes + int(stack),
        instructions=round(int(rows[:, 0].max()) * KNOWN_INSTRUCTIONS / int(known_ticks)),
    )


def main() -> None:
    if not all(map(shutil.which, PROGRAMS)):
        sys.exit(f"This needs {', '.join(PROGRAMS)}. On Debian: apt-get install {PACKAGES}")
    runs = {name: Path(name).absolute() for name in sys.argv[1:]}
    runs = runs or {"main job": train("threads=1").folder}
    results = {name: measure(run) for name, run in runs.items()}
    limits = MOST_ERROR, MOST_FLASH, MOST_RAM, MOST_INSTRUCTIONS
    met = {
        name: all(value < limit for value, limit in zip(found[1:], limits, strict=True))
        for name, found in results.items()
    }
    print_table(
        ["Run", "Steps", "Largest error", "Flash, bytes", "RAM, bytes", "Instructions", "Fits"],
        [
            [name, steps, f"{error:.1e}", *(f"{n:,}" for n in sizes), met[name]]
            for name, (steps, error, *sizes) in results.items()
        ],
    )
    sys.exit(not all(met.values()))


if __name__ == "__main__":
    main()
