"""Off the CPU. The meta device holds no values, so a read-back or a stray CPU tensor fails."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rl_runner.agents.ppo_captured import CapturedPpo
from rl_runner.cli.api import plan_training
from rl_runner.experience.nested import leaves, map_leaves
from rl_runner.experience.transfer import moved_together
from rl_runner.run.config import SCHEMAS
from tests.helpers import SMALL_PPO, TINY_EXECUTION, TINY_SPECTRUM, TINY_TRICTRAC, toy, train

META = torch.device("meta")
ONE_UPDATE = "env.num_envs=4 algo.n_steps=2 algo.batch_size=8 algo.n_epochs=1"


class OnlyMeta(TorchDispatchMode):
    """Stricter than the device itself, which lets some CPU tensors in."""

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        tensors = [t for t in tree_leaves((arguments, keywords)) if isinstance(t, torch.Tensor)]
        assert not any(t.is_cpu and t.dim() for t in tensors), f"{operation} has a CPU tensor"
        if operation is torch.ops.aten._fused_adamw_.tensor_lr:  # in place, with no meta kernel
            return None
        return operation(*arguments, **keywords or {})


def build(overrides, device, moves_task=False):
    config = plan_training(overrides.split(), None).config
    env = config.env.build(config.env.num_envs, training=True)
    env = env.on(device) if moves_task else env
    torch.manual_seed(0)
    policy = config.algo.build_policy(env.spec, config.network).to(device)
    return config.algo.build_agent(policy, env, seed=0)


def on_meta(nested):
    return map_leaves(nested, lambda part: part.to(META))


@pytest.mark.parametrize(
    "settings",
    [
        "network=ltc network.ode_unfolds=1 env.sensor_noise=0.1 env.target_speed=1",
        "network=cfc algo.critic=same algo.n_steps=1 algo.batch_size=4",
        "network=lstm algo.n_steps=1 algo.batch_size=4",
    ],
)
def test_a_whole_iteration_on_the_drone_stays_on_the_device_and_in_place(settings):
    agent = build(f"algo=ppo {ONE_UPDATE} {settings}", META, moves_task=True)

    def lasting():
        state = agent.state_dict()
        del state["collector"]["tally"]
        return leaves(state) + list(agent.policy.state_dict(keep_vars=True).values())

    before = lasting()
    with OnlyMeta():
        figures = agent.play_and_learn()
    assert figures["policy_loss"].is_meta
    # A CUDA graph goes on reading and writing the tensors that it was captured with.
    assert all(this is that for this, that in zip(before, lasting(), strict=True))


def test_reppos_update():
    twin, agent = (
        build(f"algo=reppo {ONE_UPDATE}", device) for device in (torch.device("cpu"), META)
    )
    rollout = on_meta(twin.collector.collect(twin.decide, 2))
    with OnlyMeta():
        history, _ = agent.update(rollout, learning_rate=1e-3)
    assert history[0]["actor_loss"].is_meta


def test_the_students_update():
    agents = [build(f"algo=opd env=execution {ONE_UPDATE}", d) for d in (torch.device("cpu"), META)]
    for agent in agents:
        agent.begin_student()
    rollout, student = on_meta(agents[0].learner.collect()), agents[1].learner
    with OnlyMeta():
        figures = student.update(rollout, student.targets(rollout), both=None)
    assert figures["distillation_loss"].is_meta


@pytest.mark.parametrize(
    "overrides",
    [
        "algo=co_maddpg env=spectrum",
        "algo=sac_discrete env=cartpole",
        "algo=sac_discrete env=trictrac",
    ],
)
def test_an_update_from_replay(overrides):
    twin, agent = (build(overrides, device) for device in (torch.device("cpu"), META))
    twin.iterate(progress=0)
    batch = twin.replay.sample(4, META)
    with OnlyMeta():
        figures = agent.update(batch, 1e-3)
    assert all(figure.is_meta for figure in figures.values())


def test_tensors_that_move_together_arrive_whole():
    nested = torch.tensor([True, False, True]), {"a": torch.randn(3, 2), "b": None}, torch.arange(5)
    torch.testing.assert_close(moved_together(nested, torch.device("cpu")), nested, rtol=0, atol=0)


@pytest.mark.cuda
def test_a_captured_iteration_learns_and_tallies_as_a_plain_one_does():
    settings = "algo=ppo_ltc env.num_envs=1024 algo.log_std_init=-1"
    outcomes = []
    for fused in ("true", "false"):
        agent = build(f"{settings} algo.fused={fused}", torch.device("cuda"))
        iterations = [agent.iterate(progress=number / 60) for number in range(60)]
        assert fused == "false" or (type(agent) is CapturedPpo and agent.graph is not None)
        assert len({iteration.statistics["value_loss"] for iteration in iterations}) == 60
        outcomes.append(iterations[-1].episodes["return"].mean())
    assert min(outcomes) > 250
    assert outcomes[0] == pytest.approx(outcomes[1], rel=0.2)


CUDA_RUNS = {
    "ppo": f"{toy('Masked')} network=gru {SMALL_PPO}",
    "opd": TINY_EXECUTION,
    "reppo": SMALL_PPO,
    "sac_discrete": TINY_TRICTRAC,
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
