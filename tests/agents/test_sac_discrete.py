"""Discrete SAC's three losses, against values worked by hand."""

import math

import pytest
import torch
from gymnasium.spaces import MultiDiscrete

from rl_runner.agents.sac_discrete import losses as sac
from rl_runner.agents.sac_discrete.config import SacDiscreteConfig
from rl_runner.agents.sac_discrete.policy import JointActions
from rl_runner.envs.trictrac.config import TrictracConfig
from rl_runner.experience.transfer import to_device
from rl_runner.interfaces import Observation
from rl_runner.networks.afterstate import AfterstateConfig
from rl_runner.networks.heads import ILLEGAL_LOGIT
from tests.agents.building import agent_for

# One state with the probabilities 1/4 and 3/4, and one that is forced. The 99s must not count.
LEGAL = torch.tensor([[True, True, False], [False, False, True]])
Q = torch.tensor([[4.0, 8.0, 99.0], [99.0, 99.0, 2.0]])
ENTROPY = math.log(4) - 0.75 * math.log(3)
TEMPERATURE = torch.tensor(0.5)


def policy():
    logits = torch.tensor([[0.0, math.log(3), 99.0], [99.0, 99.0, 0.0]], requires_grad=True)
    return logits, logits.where(LEGAL, ILLEGAL_LOGIT).log_softmax(-1)


def test_the_critic_loss():
    next_value = sac.soft_value(policy()[1], Q, TEMPERATURE)
    assert next_value.tolist() == pytest.approx([7 + 0.5 * ENTROPY, 2])
    target = 1 + 0.9 * (7 + 0.5 * ENTROPY)
    loss = sac.critic_loss(torch.tensor([[7.0, 1.0], [0.0, 3.0]]), torch.tensor([target, 3]))
    assert loss.item() == pytest.approx(((7 - target) ** 2 + 4) / 2 + target**2 / 2)


def test_the_actor_loss_and_its_gradient():
    logits, log_probs = policy()
    loss = sac.actor_loss(log_probs, Q, TEMPERATURE)
    loss.backward()
    assert loss.item() == pytest.approx(-(7 + 0.5 * ENTROPY + 2) / 2)
    slope = 0.25 * 0.75 * (8 - 4 - 0.5 * math.log(3)) / 2
    assert logits.grad.flatten().tolist() == pytest.approx([slope, -slope, 0, 0, 0, 0], abs=1e-6)


def test_the_temperature_loss_has_a_target_for_each_state():
    entropies, log_temperature = sac.entropy(policy()[1]), torch.tensor(-2.0, requires_grad=True)
    assert entropies.tolist() == pytest.approx([ENTROPY, 0])
    loss = sac.temperature_loss(log_temperature, entropies, LEGAL, share=0.3)
    loss.backward()
    gap = (ENTROPY - 0.3 * math.log(2)) / 2
    assert [loss.item(), log_temperature.grad.item()] == pytest.approx([-2 * gap, gap])


def test_a_joint_action_is_legal_if_each_of_its_choices_is():
    actions = JointActions(MultiDiscrete([2, 3], start=[0, 5]))
    legal = actions.legal(Observation(torch.zeros(1, 1), torch.tensor([[0, 1, 1, 0, 1]]).bool()))
    assert actions.to_action(legal[0].nonzero()[:, 0]).tolist() == [[1, 5], [1, 7]]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_an_update_learns_from_the_smaller_target_and_then_moves_both(device):
    config = SacDiscreteConfig(tau=0.25, gamma=0.5, learning_starts=960, learning_rate=1e-9)
    agent = agent_for(
        config, TrictracConfig().build(64, True), AfterstateConfig(hidden_sizes=[8]), device
    )
    network = agent.policy
    assert [agent.iterate(0).statistics["updates"] for _ in range(2)] == [0, 0]
    for scores, value in zip([*network.critics, *network.targets], (0, 0, 30, 10), strict=True):
        scores.score.weight.data.zero_()
        scores.score.bias.data.fill_(value)

    batch = agent.batch(to_device(agent.replay.sample(32), torch.device(device)))
    batch.terminated[0], batch.discount[0] = True, 0
    bonus = 0.2 * batch.next_obs.mask.sum(1).log()  # A new actor is nearly uniform.
    target = batch.reward + 0.5 * ~batch.terminated * (10 + bonus)
    loss = agent.loss(batch)[1]["critic_loss"].item()
    assert loss == pytest.approx(2 * target.square().mean().item(), rel=1e-4)
    assert agent.iterate(0).statistics["updates"] == 1
    biases = [scores.score.bias.item() for scores in network.targets]
    assert biases == pytest.approx([22.5, 7.5], abs=1e-3)
