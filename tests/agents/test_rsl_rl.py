"""The parts of PPO that rsl_rl's settings need, against that library where it has them."""

import pytest
import torch
from torch import nn

from rl_runner import UserError
from rl_runner.agents.ppo import losses
from rl_runner.agents.ppo.symmetry import MIRRORED
from tests.adapters import robots
from tests.agents.building import build, collect
from tests.helpers import assert_same_tensors, policy_of, rows_of, train

ENVS, STEPS = 8, 12
WALKERS = f"algo=ppo env=vector env.id=tests.adapters.robots:Walkers env.num_envs={ENVS}"
THEIRS = f"{WALKERS} preset=locomotion algo.n_steps={STEPS} algo.normalize_observation=false"
MIRROR = "algo.symmetry=tests.adapters.robots:mirror"


def layers_of(*networks):
    return [layer for own in networks for layer in own.modules() if isinstance(layer, nn.Linear)]


def their_ppo(symmetry):
    from rsl_rl.algorithms import PPO

    env, model = robots.Walkers(ENVS), {"class_name": "MLPModel", "hidden_dims": [8, 8]}
    settings = {
        "num_steps_per_env": STEPS,
        "obs_groups": {"actor": ["policy"], "critic": ["critic"]},
        "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": dict(model),
        "algorithm": {"class_name": "PPO", "symmetry_cfg": symmetry},
        "multi_gpu": None,
    }
    return PPO.construct_algorithm(env.get_observations(), env, settings, "cpu")


def their_update(theirs, rollout):
    def groups(observation, t):
        parts = {"policy": observation.features[t], "critic": observation.privileged[t]}
        return robots.TensorDict(parts, [ENVS])

    with torch.no_grad():
        for t in range(STEPS):
            theirs.act(seen := groups(rollout.observation, t))
            theirs.transition.actions = action = rollout["sample"][t]
            theirs.transition.actions_log_prob = theirs.actor.get_output_log_prob(action)
            done = rollout["truncated"][t]
            theirs.process_env_step(seen, rollout["reward"][t], done, {"time_outs": done})
        theirs.compute_returns(groups(rollout.next_obs(), -1))
    return theirs.update()


@pytest.mark.slow
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(("augment", "weight"), [(None, 0), (True, 0), (False, 2), (True, 2)])
def test_updates_are_rsl_rls(monkeypatch, fused, augment, weight):
    pytest.importorskip("rsl_rl")
    keys, symmetry = f"{THEIRS} network.hidden_sizes=[8,8] algo.fused={fused}", None
    if augment is not None:
        keys += f" {MIRROR} algo.symmetry_augment={augment} algo.symmetry_coef={weight}"
        symmetry = {"data_augmentation_func": robots.mirror, "use_data_augmentation": augment}
        symmetry |= {"use_mirror_loss": True, "mirror_loss_coeff": weight}
    agent, theirs = build(f"{keys} env.single_instance=false"), their_ppo(symmetry)
    policy = agent.policy
    ours = layers_of(policy.actor, policy.head, policy.critic, policy.value_head)
    pairs = list(zip(ours, layers_of(theirs.actor, theirs.critic), strict=True))
    for own, other in pairs:
        own.load_state_dict(other.state_dict())
    before = [own.weight.clone() for own in ours]

    # rsl_rl shuffles once for all its epochs. Both are given the same order.
    order = torch.randperm(ENVS * STEPS)
    monkeypatch.setattr(torch, "randperm", lambda *_, **__: order)
    for _ in range(3):  # The rate and Adam's moments carry over.
        statistics, rollout = agent.iterate(0).statistics, agent.rollout
        their_losses = their_update(theirs, rollout)

    assert rollout["truncated"].any()
    assert agent.adapted_rate == pytest.approx(theirs.learning_rate, rel=1e-5)
    assert agent.adapted_rate != 1e-3
    assert statistics["value_loss"] == pytest.approx(their_losses["value"], rel=1e-4)
    assert statistics["policy_loss"] == pytest.approx(their_losses["surrogate"], abs=1e-5)
    for (own, other), old in zip(pairs, before, strict=True):
        assert (own.weight - old).abs().max() > 5e-3
        torch.testing.assert_close(own.state_dict(), other.state_dict(), atol=2e-5, rtol=0)
    torch.testing.assert_close(policy.head.std, theirs.actor.distribution.std_param)


def test_the_kl_is_pytorchs():
    old_mean, old_log_std, mean, log_std = torch.randn(4, 5, 3)
    old, new = (
        torch.distributions.Normal(m, s.exp())
        for m, s in ((old_mean, old_log_std), (mean, log_std))
    )
    wanted = torch.distributions.kl_divergence(old, new).sum(-1).mean()
    torch.testing.assert_close(losses.gaussian_kl(old_mean, old_log_std, mean, log_std), wanted)


@pytest.mark.parametrize(
    ("rate", "kl", "wanted"),
    [
        (3e-3, 0.021, 2e-3),
        (3e-3, 0.019, 3e-3),
        (2e-3, 0.004, 3e-3),
        (9e-3, 0, 1e-2),
        (1e-5, 1, 1e-5),
    ],
)
def test_the_rate_adapts_within_its_limits(rate, kl, wanted):
    adapted = losses.adapted_rate(torch.tensor(rate), torch.tensor(kl), desired_kl=0.01)
    assert adapted == pytest.approx(wanted)


def test_a_value_gains_nothing_beyond_its_clip_range():
    values = torch.tensor([0.1, 0.5, -0.5], requires_grad=True)
    loss = losses.clipped_value_loss(values, torch.ones(3), torch.zeros(3), 0.2)
    loss.backward()
    assert loss.item() == pytest.approx((0.9**2 + 0.8**2 + 1.5**2) / 3)
    assert values.grad.tolist() == pytest.approx([-0.6, 0, -1])


@pytest.mark.parametrize("task", ["env=cartpole", "env=spectrum"])
def test_other_distributions_adapt_the_rate_too(task):
    keys = "algo.lr_schedule=adaptive algo.desired_kl=100 algo.advantage_scope=rollout"
    keys += " algo.separate_clipping=true algo.n_steps=8 algo.fused=false env.num_envs=4"
    train(f"algo=ppo {task} {keys} steps=64 eval.episodes=0 out=run")
    assert [row["train/learning_rate"] for row in rows_of("run")][1] == pytest.approx(1e-2)


def test_a_recurrent_network_remembers_the_mirrored_episode():
    """The mirrored states are those of an env that really showed and did the mirrored things."""
    keys = "network=gru network.previous_action=true algo.sequence_length=4 algo.n_minibatches=2"
    agent = build(f"{THEIRS} {keys} {MIRROR} env.history=2 env.single_instance=false")
    policy, state = agent.policy, torch.zeros(ENVS, agent.policy.joint_state_size)
    with torch.no_grad():
        for _ in range(2):
            rollout = collect(agent)
            stored = agent.targets(rollout)[0][MIRRORED + "state"][:, :, 0]
            for t in range(STEPS):
                torch.testing.assert_close(stored[t], state)
                seen = rollout.observation.at(t)
                hidden = torch.cat([-seen.privileged[:, :2].flip(1), seen.privileged[:, 2:]], 1)
                seen = seen._replace(features=-seen.features[:, [1, 0, 3, 2]], privileged=hidden)
                state = policy(seen.at(None), state, rollout["first"][t][None]).state
                state = policy.remember(state, -rollout["sample"][t].flip(1))
    assert state.abs().min() > 0


def swing(env, obs, actions):
    if obs is not None:
        other = obs.clone()
        other["policy"] = obs["policy"] * torch.tensor([1, -1, -1])
        obs = torch.cat([obs, other])
    return obs, None if actions is None else torch.cat([actions, -actions])


def only_mirrored(env, obs, actions):
    return obs, -actions


def squared(env, obs, actions):
    return obs, torch.cat([actions, actions**2])


PENDULUM = "algo=ppo env=pendulum env.num_envs=4 algo.n_steps=16 algo.batch_size=32 eval.episodes=1"


@pytest.mark.slow
@pytest.mark.parametrize("network", ["mlp", "ltc"])
def test_symmetry_is_traced_and_resumes_and_needs_trust_only_to_train(command, network):
    keys = f"{PENDULUM} network={network} algo.symmetry={__name__}:swing algo.symmetry_coef=1"
    keys += " algo.lr_schedule=constant"
    assert "loss" in train(f"{keys} steps=192 out=whole")["backend"]["fast"]
    train(f"{keys} steps=64 out=parts")
    with pytest.raises(UserError, match=r"algo\.symmetry=.* add trust=true"):
        train("resume=parts steps=192")
    train("resume=parts steps=192 trust=true")
    assert_same_tensors(policy_of("whole"), policy_of("parts"))
    assert command("rl-eval", "checkpoint=whole", "episodes=1").code == 0


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (f"{PENDULUM} algo.symmetry={__name__}:only_mirrored", "its own rows first"),
        (f"{PENDULUM} algo.symmetry={__name__}:squared", "only swap, scale and shift"),
        (f"{PENDULUM} algo.symmetry=swing", "the form MODULE:NAME"),
        (f"{PENDULUM} {MIRROR}", "Cannot run algo.symmetry"),
        (f"algo=ppo env=cartpole {MIRROR}", "needs Box actions"),
        (f"algo=ppo env=spectrum {MIRROR}", "A team cannot use algo.symmetry"),
        (f"algo=opd env=drone3d {MIRROR}", "algo=opd cannot use algo.symmetry"),
        ("algo=reppo algo.lr_schedule=adaptive", "must be one of constant, linear, cosine"),
    ],
)
def test_mistakes_are_named(keys, words):
    with pytest.raises(UserError, match=words):
        train(keys)
