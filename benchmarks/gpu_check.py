"""Checks a GPU: the CUDA tests, every algorithm, the main job, and then the speed beside peers.

Each step has a process of its own and a time limit, so one fault cannot cost the other results.
With the argument `cpu` it runs without a GPU, which checks this script itself.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import torch

from benchmarks.runs import command, new_folder, print_table
from rl_runner.backends.machine import hardware, usable_cores, versions

DEVICE = "cpu" if "cpu" in sys.argv else "cuda"
DEADLINE = time.monotonic() + 470  # The whole check ends within eight minutes.
LEAST_SUCCESS = 0.99
SMALL = "env.num_envs=256 algo.n_steps=16 steps=32768"
RUNS = (
    *(f"algo=ppo network={name} {SMALL}" for name in ("ltc", "cfc", "lstm", "gru", "mlp")),
    f"algo=ppo {SMALL} precision=bf16 curriculum.wind_scale=[[0,2],[3e4,10]]",
    f"algo=ppo_ltc {SMALL} env.vectorize=subproc env.workers=4",
    f"algo=reppo {SMALL}",
    "algo=flash_sac env.num_envs=256 algo.gradient_steps=2 algo.learning_starts=1000 steps=8192",
    "algo=pqn env=cartpole steps=2e4",
    "algo=sac_discrete env=trictrac steps=6000",
    "algo=opd env=execution steps=8192",
    "algo=co_maddpg env=spectrum steps=2e4",
    "algo=mappo env=spectrum steps=2e4",
    *(f"algo={name} env=pendulum steps=400" for name in ("sac", "td3", "ddpg", "a2c")),
    *(f"algo={name} env=cartpole steps=2048" for name in ("dqn", "sb3_ppo")),
)
TRAIN_RESUME_AND_SCORE = """
import json, sys, rl_runner
first = rl_runner.train(sys.argv[1:])
summary = rl_runner.train({"resume": first["out"], "steps": first["steps"] + 1})
assert summary["steps"] > first["steps"]
score = rl_runner.evaluate(first["out"], episodes=4, baselines=False)["score"]
print(json.dumps([score, first["backend"]]))
"""
CACHES = ("NUMBA_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")

failures: list[str] = []


def attempt(name: str, arguments: list[str], seconds: int, **options: object) -> str | None:
    """Run a command. If it fails, say so and return None, and otherwise any captured output."""
    limit = min(seconds, DEADLINE - time.monotonic())
    try:
        return subprocess.run(arguments, timeout=limit, check=True, text=True, **options).stdout
    except subprocess.TimeoutExpired:
        cause = f"It ran past {limit:.0f} s."
    except subprocess.CalledProcessError as error:
        cause = error.stderr or f"It exited with code {error.returncode}."
    failures.append(name)
    print(f"FAILED: {name}. {cause}", flush=True)
    return None


def run_tests() -> None:
    # Only these files, so that what the other tests import need not be installed.
    files = [path for path in Path("tests").rglob("test_*.py") if "mark.cuda" in path.read_text()]
    pytest = [sys.executable, "-m", "pytest", "-q", "-m", "cuda", "--continue-on-collection-errors"]
    attempt("the tests", [*pytest, *map(str, files)], 200)


def algorithm(keys: str) -> list[object]:
    arguments = [*keys.split(), f"device={DEVICE}", "threads=1", "eval.episodes=4"]
    line = [sys.executable, "-c", TRAIN_RESUME_AND_SCORE, *arguments, f"out={new_folder()}"]
    if (printed := attempt(keys, line, 120, capture_output=True)) is None:
        return [f"`{keys}`", "FAILED"]
    score, backend = json.loads(printed.splitlines()[-1])
    plain = "; ".join(f"{name}: {reason}" for name, reason in backend["plain"].items())
    return [f"`{keys}`", f"{score:.4g}", ", ".join(backend["fast"]), plain]


def main_job() -> Iterator[list[object]]:
    variables = os.environ | {name: str(new_folder()) for name in CACHES}
    for caches in ("empty", "filled"):
        folder, began = new_folder(), time.monotonic()
        line = command("train", f"algo=ppo_ltc env=drone3d device={DEVICE} out={folder}")
        if attempt("the main job", line, 90, capture_output=True, env=variables) is None:
            continue
        seconds = time.monotonic() - began
        summary = json.loads((folder / "summary.json").read_text())
        if (success := summary["eval"]["metrics"]["success_rate"]) < LEAST_SUCCESS:
            failures.append("the main job's success")
        rate, plain = summary["steps_per_second"], summary["backend"]["plain"]
        yield [caches, f"{seconds:.1f} s", f"{rate:,.0f}", success, plain or ""]


def main() -> None:
    if DEVICE == "cuda" and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU here, so nothing was checked.")
    print(hardware(torch.device(DEVICE)), versions(), sep="\n", flush=True)
    print_table(["Main job's caches", "Whole command", "Steps/s", "Success", "Plain"], main_job())
    with ThreadPoolExecutor(min(usable_cores(), 8)) as pool:  # Nothing is timed here.
        pool.submit(run_tests)
        rows = (each.result() for each in as_completed(pool.submit(algorithm, k) for k in RUNS))
        print_table(["Trained, resumed and scored", "Score", "Fast paths", "Plain"], rows)
    for race in ("rsl_rl", "ltc_layer", "drone"):
        attempt(f"the race {race}", [sys.executable, "-m", "benchmarks.speed", DEVICE, race], 120)
    sys.exit(f"These failed: {'; '.join(failures)}." if failures else 0)


if __name__ == "__main__":
    main()
