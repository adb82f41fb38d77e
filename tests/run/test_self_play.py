"""The pool's draws, and choosing the best checkpoint against earlier ones."""

from contextlib import closing

import pytest
import torch

from rl_runner.cli.api import plan_training
from rl_runner.interfaces import Observation, Policy, Rival
from rl_runner.run.checkpoints.format import Checkpoint
from rl_runner.run.evaluation.selection import Selection
from rl_runner.run.opponents import OpponentPool, seat_opponent
from rl_runner.run.policies import build_policy


class Numbered(Policy):
    """Its action is its own number, plus what it sees, plus 100 for each earlier move."""

    state_size = 1
    batches = []  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.number = torch.nn.Parameter(torch.zeros(()), requires_grad=False)

    def act(self, observation, state, first, deterministic):
        self.batches.append(len(first))
        moves = state * ~first[:, None]
        return self.number + observation.features[:, 0] + 100 * moves[:, 0], moves + 1


def pool_of_three(pool_draw="game"):
    learner = Numbered()
    pool = OpponentPool(learner, 60, Rival("self", 3, pool_every=1, pool_draw=pool_draw))
    for steps in range(4):
        learner.number.fill_(steps)
        pool.before_iteration(steps)
    return learner, pool


def moves(pool, first):
    envs = torch.randperm(60)
    actions = pool(Observation(1000.0 * envs[:, None]), envs, torch.full((60,), first))
    return (actions - 1000 * envs)[envs.argsort()]


def test_each_game_draws_a_member_and_keeps_it_even_once_it_has_left_the_pool():
    learner, pool = pool_of_three()
    Numbered.batches.clear()
    drawn = moves(pool, first=True)
    assert set(drawn.tolist()) == {1, 2, 3}
    assert len(Numbered.batches) == 3

    learner.number.fill_(4)
    pool.before_iteration(4)
    restored = OpponentPool(learner, 60, pool.rival)
    restored.load_state_dict(pool.state_dict())
    restored.before_iteration(4)
    assert torch.equal(moves(restored, first=False), drawn + 100)
    assert set(moves(restored, first=True).tolist()) == {2, 3, 4}


def test_a_draw_for_each_iteration_gives_all_games_one_member():
    assert len(set(moves(pool_of_three("iteration")[1], first=True).tolist())) == 1


def nim_player(config, spec, moves):
    """Make a policy that takes moves[n] stones from a pile of n."""
    policy = build_policy(config, spec)
    logits = policy.head.logits
    logits.weight.data.zero_()
    for stones, taken in moves.items():
        logits.weight.data[taken - 1, 3 + stones] = 50  # The mask's three entries come first.
    return policy


@pytest.mark.parametrize(("against_earlier", "best_steps"), [(True, 1), (False, 2)])
def test_a_later_policy_that_only_ties_against_random_must_also_match_the_earlier_ones(
    against_earlier, best_steps
):
    task = f"env=pettingzoo env.id=tests.games env.against_earlier={against_earlier}"
    settings = "env.opponent=self network.hidden_sizes=[] eval.episodes=64 out=run"
    plan = plan_training(f"algo=ppo {task} {settings}".split(), None)
    config, env = plan.config, plan.config.env.build(2, training=True)
    perfect = nim_player(config, env.spec, {n: n % 4 or 1 for n in range(1, 11)})
    greedy = nim_player(config, env.spec, {n: min(n, 3) for n in range(1, 11)})
    seat_opponent(env, perfect, trust=False)
    env.before_iteration(0)
    plan.folder.checkpoints.mkdir(parents=True)
    with closing(Selection(config, plan.folder, perfect, env)) as selection:
        selection._selection_result = lambda policy: {"score": 1.0, "metrics": {}}
        for steps, policy in enumerate((perfect, greedy), 1):
            state = {"policy": policy.state_dict()}
            selection.consider(policy, Checkpoint(config.to_dict(), env.spec, steps, None, state))
    assert Checkpoint.read(plan.folder.best).steps == best_steps
