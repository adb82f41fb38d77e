"""Around a run: jobs side by side, a report on many runs, and the exported policy in flight."""

import shutil
import subprocess
import time

import gymnasium
import numpy as np
import onnxruntime
import torch
import yaml
from safetensors.torch import load_file

import rl_runner
from benchmarks.runs import command, new_folder, print_table, run_parts, train, verdict


def timed(name: str, arguments: str) -> float:
    began = time.monotonic()
    subprocess.check_call(command(name, arguments), stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def side_by_side() -> None:
    train("steps=1")  # This fills the kernels' cache.
    folders, jobs = (
        [new_folder(), new_folder()],
        "--multirun seed=0,1 threads=1 device=cpu steps=4e6",
    )
    in_turn = timed("train", f"{jobs} out={folders[0]}")
    together = timed("train", f"{jobs} hydra/launcher=joblib out={folders[1]}")
    same = True
    for job in "01":
        these, those = (load_file(out / job / "checkpoints/last.safetensors") for out in folders)
        same &= all(torch.equal(these[name], those[name]) for name in these)
    ratio = together / in_turn
    row = [
        f"{in_turn:.0f} s",
        f"{together:.0f} s",
        f"{ratio:.2f}",
        same,
        verdict(same and ratio <= 0.65),
    ]
    print_table(["Two jobs in turn", "Side by side", "Ratio", "Same weights", "0.65"], [row])


def report_and_export() -> None:
    """The report's 200 runs are copies of one, as 4 tasks of 10 settings of 5 seeds."""
    run, copies = train(""), new_folder()
    config = yaml.safe_load((run.folder / "config.yaml").read_text())
    for number in range(200):
        copy = copies / str(number)
        shutil.copytree(run.folder, copy, ignore=shutil.ignore_patterns("*.safetensors"))
        config["seed"], config["algo"]["n_epochs"] = number % 5, 1 + number // 5 % 10
        config["env"]["wind_scale"] = number // 50
        (copy / "config.yaml").write_text(yaml.safe_dump(config))
    seconds = timed("report", f"{copies} --out {copies}/report.html")
    print_table(["Report on 200 runs", "20 s"], [[f"{seconds:.1f} s", verdict(seconds < 20)]])

    timed("export", f"checkpoint={run.folder} out={copies}/policy.onnx")
    session = onnxruntime.InferenceSession(copies / "policy.onnx")
    env, policy = gymnasium.make("rl_runner/Drone3D-v0"), rl_runner.load_policy(run.folder)
    times, errors, successes = [], [], 0
    for episode in range(20):
        observation, info = env.reset(seed=episode)
        inputs, state = {"state": np.zeros((1, 48), "f4"), "elapsed": np.ones(1, "f4")}, None
        while "is_success" not in info:
            began = time.perf_counter()
            action, inputs["state"] = session.run(None, inputs | {"observation": observation[None]})
            times.append(time.perf_counter() - began)
            expected, state = policy.predict(observation, state)
            errors.append(np.abs(action[0] - expected).max())
            observation, *_, info = env.step(action[0])
        successes += info["is_success"]
    step = 1000 * np.median(times)
    row = [
        f"{successes} of 20",
        f"{max(errors):.1e}",
        f"{step:.3f} ms",
        verdict(step < 0.2 and max(errors) < 1e-4),
    ]
    print_table(["Exported LTC hovers", "Largest error", "Median step", "1e-4 and 0.2 ms"], [row])


if __name__ == "__main__":
    run_parts({"side_by_side": side_by_side, "report_and_export": report_and_export})
