"""Off the CPU. The meta device holds no values, so a read-back or a stray CPU tensor fails."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rl_runner.backends.nested import leaves, map_leaves
from rl_runner.backends.recorder import Recorder
from rl_runner.envs.drone.config import DroneConfig
from rl_runner.envs.drone.tensor_batch import TensorDrones
from rl_runner.run.config import SCHEMAS
from tests.agents.building import build
from tests.helpers import (
    SMALL_PPO,
    TINY_EXECUTION,
    TINY_FLASH_SAC,
    TINY_SPECTRUM,
    TINY_TRICTRAC,
    toy,
    train,
)

META = torch.device("meta")
ONE_UPDATE = "env.num_envs=4 algo.n_steps=2 algo.batch_size=8 algo.n_epochs=1"


class OnlyMeta(TorchDispatchMode):
    """Stricter than the device itself, which lets some CPU tensors in."""

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        tensors = [t for t in tree_leaves((arguments, keywords)) if isinstance(t, torch.Tensor)]
        assert not any(t.is_cpu and t.dim() for t in tensors), f"{operation} has a CPU tensor"
        return operation(*arguments, **keywords or {})


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        f"algo=ppo {ONE_UPDATE} network=ltc network.ode_unfolds=1",
        f"algo=ppo {ONE_UPDATE} network=cfc algo.critic=same",
        f"algo=ppo {ONE_UPDATE} network=lstm",
        f"algo=reppo {ONE_UPDATE}",
        f"algo=pqn env=cartpole {ONE_UPDATE}",
        f"algo=opd env=execution {ONE_UPDATE} algo.teacher_share=0.01",
        "algo=flash_sac",
        "algo=flash_sac network=gru network.previous_action=true",
        "algo=co_maddpg env=spectrum",
        "algo=sac_discrete env=cartpole",
        "algo=sac_discrete env=trictrac",
    ],
)
def test_acting_and_learning_stay_on_the_device(overrides):
    agent = build(overrides)
    agent.iterate(progress=0.5)
    agent = getattr(agent, "learner", agent)
    if hasattr(agent, "replay"):
        batch = agent.batch(agent.replay.sample(4))
    else:
        batch = agent.batch(agent.rollout.minibatches(8, agent.sequence_length)[0])
    collector = agent.collector
    playing, batch, agent.scheduled = map_leaves(
        ((collector.observation, collector.state, collector.first), batch, agent.scheduled),
        lambda part: part.to(META),
    )
    agent.policy.to(META)
    agent.act(*playing)  # A task may copy its constants to the device at first use.
    with OnlyMeta():
        results = [agent.act(*playing), *(own.loss(batch) for own in agent.objectives().values())]
    assert all(result.is_meta for result in leaves(results))


def test_a_step_of_the_drones_twin_could_be_captured():
    compiled = DroneConfig(sensor_noise=0.1, target_speed=1).build(4, training=True)
    twin, recorder = TensorDrones(compiled, compiled.task, META), Recorder(pure=False)
    before, action = leaves(twin.state_dict()), torch.zeros(4, 4, device=META)
    with OnlyMeta():
        assert recorder.record(twin.step, (action,)).reward.is_meta
    assert recorder.obstacle is None
    # A CUDA graph goes on reading and writing the tensors that it was captured with.
    assert all(this is that for this, that in zip(before, leaves(twin.state_dict()), strict=True))


@pytest.mark.cuda
def test_a_captured_run_learns_and_counts_episodes_as_a_plain_one_does():
    settings = "algo=ppo_ltc env.num_envs=1024 algo.log_std_init=-1"
    outcomes = []
    for fused in ("true", "false"):
        agent = build(f"{settings} algo.fused={fused}", "cuda")
        iterations = [agent.iterate(progress=number / 60) for number in range(60)]
        assert fused == "false" or not agent.runtime.report()["plain"]
        assert len({iteration.statistics["value_loss"] for iteration in iterations}) == 60
        outcomes.append(iterations[-1].episodes["return"].mean())
    assert min(outcomes) > 250
    assert outcomes[0] == pytest.approx(outcomes[1], rel=0.2)


CUDA_RUNS = {
    "ppo": f"{toy('Masked')} network=gru {SMALL_PPO}",
    "opd": TINY_EXECUTION,
    "pqn": f"env=cartpole {SMALL_PPO}",
    "reppo": SMALL_PPO,
    "sac_discrete": TINY_TRICTRAC,
    "flash_sac": f"{TINY_FLASH_SAC} network=gru",
    "maddpg": TINY_SPECTRUM,
    "dqn": "env=cartpole algo.learning_starts=100 steps=400",
    "sb3_ppo": "algo.n_steps=16 steps=400",
}


@pytest.mark.cuda
@pytest.mark.parametrize("algo", SCHEMAS["algo"])
def test_every_algorithm_trains_on_cuda(algo):
    summary = train(
        f"algo={algo} {CUDA_RUNS.get(algo, 'steps=400')} eval.episodes=2 eval.every=0 device=cuda"
    )
    assert (summary["status"], summary["hardware"]["device"]) == ("finished", "cuda")
