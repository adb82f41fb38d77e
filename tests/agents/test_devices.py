"""An iteration stays on its device: Python reads few values, and none in a captured function."""

import copy
from functools import partial

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rl_runner.backends.guard import Guard
from rl_runner.backends.nested import leaves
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
from tests.user_parts import Signs

META = torch.device("meta")
ONE_UPDATE = "env.num_envs=4 algo.n_steps=2 algo.batch_size=8 algo.n_epochs=1"
WARM = "env.num_envs=8 algo.learning_starts=0 algo.batch_size=8"
aten = torch.ops.aten


class Reads(TorchDispatchMode):
    """Counts the operations for which a GPU would make Python wait."""

    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        is_index = op in (aten.index.Tensor, aten.index_put_.default)
        if is_index:
            self.count += any(index.dtype is torch.bool for index in leaves(args[1]))
        else:
            self.count += bool(
                {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags}
            )
        return op(*args, **kwargs or {})


class Copies(TorchFunctionMode):
    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.count += getattr(func, "__name__", "") in ("numpy", "tolist", "__array__")
        return func(*args, **kwargs or {})


def reads_in_an_iteration(overrides):
    agent = build(f"{overrides} algo.fused=false")
    for _ in range(2):
        agent.iterate(progress=0.1)
    with Reads() as reads, Copies() as copies:
        agent.iterate(progress=0.2)
    return reads.count + copies.count


@pytest.mark.parametrize(
    "overrides",
    [
        "algo=ppo network=mlp algo.target_kl=0.01",
        "algo=reppo",
        "algo=pqn env=cartpole",
        *(
            pytest.param(f"algo=ppo network={core}", marks=pytest.mark.slow)
            for core in ("ltc", "cfc", "gru", "lstm")
        ),
    ],
)
def test_reads_do_not_grow_with_the_steps_or_the_minibatches(overrides, monkeypatch):
    if "pqn" in overrides:  # The drones' actions are not discrete.
        monkeypatch.setattr(SCHEMAS["env"]["gym"], "build", lambda _, n, training: Signs(n, 1.0))
    sizes = "env.num_envs=4 algo.batch_size=32 algo.n_steps={} algo.n_epochs={}"
    few, many = (
        reads_in_an_iteration(f"{overrides} {sizes.format(*n)}") for n in [(8, 1), (32, 2)]
    )
    assert 0 < few == many < 16


@pytest.mark.parametrize("network", ["mlp", pytest.param("gru", marks=pytest.mark.slow)])
def test_nor_do_they_with_a_replay_buffer(network):
    settings = (
        f"algo=flash_sac network={network} {WARM} algo.train_freq={{0}} algo.gradient_steps={{0}}"
    )
    few, many = (reads_in_an_iteration(settings.format(count)) for count in (2, 8))
    assert 0 < few < 24
    assert many <= few + 3  # The buffer makes room for its final observations now and then.


class OnlyMeta(TorchDispatchMode):
    """Stricter than the device itself, which lets some CPU tensors in."""

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        tensors = [t for t in tree_leaves((arguments, keywords)) if isinstance(t, torch.Tensor)]
        assert not any(t.is_cpu and t.dim() for t in tensors), f"{operation} has a CPU tensor"
        if operation is not aten._fused_adamw_.tensor_lr:  # It has no version for this device.
            return operation(*arguments, **keywords or {})
        return None


def on_meta(nested, monkeypatch):
    """Return a deep copy whose tensors hold no values, so that reading one is an error."""

    def blank(tensor, _memo):
        values = tensor.detach().to(META)
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        return torch.nn.Parameter(values, tensor.requires_grad) if is_parameter else values

    copiers = {torch.Tensor: blank, torch.nn.Parameter: blank, torch.device: lambda *_: META}
    for kind, copier in (copiers | dict.fromkeys((Guard, torch.Generator), lambda x, _: x)).items():
        monkeypatch.setitem(copy._deepcopy_dispatch, kind, copier)
    return copy.deepcopy(nested)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        f"algo=ppo {ONE_UPDATE} network=ltc network.ode_unfolds=1 algo.target_kl=0.01",
        f"algo=ppo {ONE_UPDATE} network=cfc algo.critic=same",
        f"algo=ppo {ONE_UPDATE} network=lstm",
        f"algo=ppo {ONE_UPDATE} network=gru",
        f"algo=reppo {ONE_UPDATE}",
        f"algo=pqn env=trictrac {ONE_UPDATE}",
        f"algo=opd env=execution {ONE_UPDATE} algo.teacher_share=0.01",
        f"algo=flash_sac {WARM}",
        f"algo=flash_sac {WARM} network=gru network.previous_action=true",
        f"algo=co_maddpg env=spectrum {WARM}",
        f"algo=sac_discrete env=trictrac {WARM}",
    ],
)
def test_the_captured_functions_run_without_values(overrides, monkeypatch):
    agent = build(f"{overrides} algo.fused=false")
    agent.iterate(progress=0.5)
    agent = on_meta(getattr(agent, "learner", agent), monkeypatch)
    collector = agent.collector
    act = partial(agent.player, count=2) if collector.env.capturable else lambda p: agent.act(*p)
    act(collector.playing)  # A task may copy its constants to the device at first use.
    with OnlyMeta():
        drawn = agent.minibatches(2) if hasattr(agent, "replay") else agent.minibatches() * 2
        results = act(collector.playing), agent.updater.update(list(drawn), 0, True, None)
    assert len(leaves(results)) > 4
    assert all(result.is_meta for result in leaves(results))


def test_a_recurrent_layer_learns_in_training_mode_and_keeps_its_own_memory():
    """cuDNN needs both: it has no backward pass in eval mode, and copies weights that it lacks."""
    agent, modes = build(f"algo=opd {TINY_EXECUTION}").learner, set()
    gru = next(layer for layer in agent.policy.modules() if isinstance(layer, torch.nn.GRU))
    gru.register_forward_hook(
        lambda *_: modes.add((torch.is_grad_enabled(), gru.training)) and None
    )
    agent.iterate(progress=0.0)
    assert modes == {(False, False), (True, True)}
    assert all(part.untyped_storage().nbytes() == part.nbytes for part in gru.parameters())


def test_ppo_runs_over_several_sets_of_weights_at_once():
    agents = [build(f"algo=ppo network=gru {ONE_UPDATE} seed={seed}") for seed in range(2)]
    for scale, agent in enumerate(agents, start=1):
        agent.iterate(progress=0.0)
        agent.policy.value_head.weight.data *= scale
    observation, state, first = agents[0].collector.playing
    arguments = observation.at(None), state, first[None]
    stacked = torch.func.stack_module_state([agent.policy for agent in agents])
    values = torch.func.vmap(
        lambda own: torch.func.functional_call(agents[0].policy, own, arguments)[1]
    )
    expected = torch.stack([agent.policy(*arguments)[1] for agent in agents])
    torch.testing.assert_close(values(stacked), expected)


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
