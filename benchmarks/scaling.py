"""How speed and memory change with the copies, and how near the update is to the CPU's best."""

import torch

from benchmarks.runs import print_table, run_parts, train
from benchmarks.speed import SIZES, STEPS, median_seconds
from rl_runner.backends.machine import usable_cores, using_threads
from rl_runner.cli.api import plan_training

COPIES = (64, 256, 1024, 4096, 16384)
# For one synapse in one pass, from the kernel's source: forward, and backward.
SYNAPSE_OPERATIONS, NEURON_OPERATIONS = 22 + 17, 6 + 12


def copies() -> None:
    rows = []
    for count in COPIES:
        steps = max(4 * STEPS * count, 300_000)
        runs = [
            train(f"algo={algo} {SIZES} env.num_envs={count} steps={steps} eval.episodes=0")
            for algo in ("ppo_ltc", "ppo")
        ]
        cells = [
            f"{r.summary['steps_per_second']:,.0f} steps/s, {r.peak_megabytes:.0f} MB" for r in runs
        ]
        rows.append([f"{count:,}", *cells])
    print_table(["Copies", "`ppo_ltc`", "`ppo`"], rows)


def operations(policy: torch.nn.Module) -> int:
    """Floating-point operations for one step's gradient. A multiply-add counts as two."""
    count = 0
    for module in policy.modules():
        if isinstance(module, torch.nn.Linear):
            count += 6 * module.weight.numel()
        elif hasattr(module, "unfolds"):
            synapses = len(module.sensory.source) + module.unfolds * len(module.recurrent.source)
            count += (
                SYNAPSE_OPERATIONS * synapses
                + NEURON_OPERATIONS * module.unfolds * module.state_size
            )
    return count


def update_rate(algo: str) -> float:
    config = plan_training(f"algo={algo} {SIZES}".split(), None).config
    env = config.env.build(config.env.num_envs, training=True)
    agent = config.algo.build_agent(config.algo.build_policy(env.spec, config.network), env, seed=0)
    with using_threads(usable_cores()), agent.sharing_threads() as both:
        rollout = agent.collect()
        targets = agent.targets(rollout)
        seconds = median_seconds(lambda: agent.update(rollout, targets, both), 15)
    return operations(agent.policy) * rollout.first.numel() * config.algo.n_epochs / seconds


def rates() -> None:
    matrix = torch.randn(2048, 2048)
    array = matrix.numpy()  # NumPy's BLAS is the faster on some processors, PyTorch's on others
    products = (lambda: matrix @ matrix, lambda: array @ array)
    with using_threads(usable_cores()):
        best = 2 * len(matrix) ** 3 / min(median_seconds(product, 7) for product in products)
    work = {f"`{algo}`'s update": update_rate(algo) for algo in ("ppo", "ppo_ltc")}
    rows = [[name, f"{rate / 1e9:.0f}", f"{rate / best:.0%}"] for name, rate in work.items()]
    print_table(
        ["Work", "GFLOP/s", "Share"], [["A large matrix product", f"{best / 1e9:.0f}", ""], *rows]
    )


if __name__ == "__main__":
    run_parts({"copies": copies, "rates": rates})
