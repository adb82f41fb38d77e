"""Joined steps and sequences, against values worked by hand."""

import pytest
import torch

from rl_runner.experience.n_step import join_steps
from rl_runner.experience.replay import Replay, Usage
from rl_runner.experience.sequences import SequenceReplay
from tests.experience.scripted import SPEC, fill

THREE_STEPS = Usage(gamma=0.5, n_steps=3)


def by_step(batch):
    """Return each drawn step's reward, discount and next observation, by its number."""
    following = batch.next_obs.features[:, 0].where(~batch.terminated, -1)
    rows = torch.stack([batch.reward, batch.discount, following], 1).tolist()
    pairs = set(zip(batch.extras["action"].tolist(), map(tuple, rows), strict=True))
    assert len(pairs) == len(dict(pairs))
    return dict(pairs)


def plain(capacity, num_envs):
    return Replay(SPEC, capacity, num_envs, False, THREE_STEPS)


def in_sequences(capacity, num_envs, length=4, burn_in=0):
    arguments = SPEC, capacity, num_envs, False, THREE_STEPS
    return SequenceReplay(*arguments, length=length, burn_in=burn_in)


@pytest.mark.parametrize("kind", [plain, in_sequences])
def test_a_return_stops_at_a_termination_a_time_limit_and_the_newest_step(kind):
    replay = fill(kind(100, 1), "...x.|..")
    assert by_step(replay.batch(replay.sample(500))) == {
        0: (1 + 2 / 2 + 3 / 4, 1 / 8, 3),
        1: (2 + 3 / 2 + 4 / 4, 0, -1),
        2: (3 + 4 / 2, 0, -1),
        3: (4, 0, -1),
        4: (5 + 6 / 2, 1 / 4, 5.5),
        5: (6, 1 / 2, 5.5),
        6: (7 + 8 / 2, 1 / 4, 8),
        7: (8, 1 / 2, 8),
    }


@pytest.mark.parametrize("kind", [plain, in_sequences])
def test_a_return_crosses_the_rings_seam_and_keeps_to_its_own_env(kind):
    # Five rows of memory hold steps 3 to 6, and the seam lies between 4 and 5.
    replay = fill(kind(8, 2), "x.|....", "....|.x")
    assert by_step(replay.batch(replay.sample(500))) == {
        3: (4 + 5 / 2 + 6 / 4, 1 / 8, 6),
        4: (5 + 6 / 2 + 7 / 4, 1 / 8, 7),
        5: (6 + 7 / 2, 1 / 4, 7),
        6: (7, 1 / 2, 7),
        103: (104 + 105 / 2, 1 / 4, 104.5),
        104: (105, 1 / 2, 104.5),
        105: (106 + 107 / 2, 0, -1),
        106: (107, 0, -1),
    }


def test_each_agent_of_a_team_gets_its_own_sum():
    reward, never = torch.tensor([[[1.0, 10]], [[2, 20]]]), torch.zeros(2, 1, dtype=torch.bool)
    assert join_steps(reward, never, never, gamma=0.5).reward.tolist() == [[2, 20]]


def test_minibatches_that_are_drawn_together_are_whole_and_differ():
    replay = fill(plain(100, 1), "...x.|..")
    expected = by_step(replay.batch(replay.sample(500)))
    batches = [replay.batch(drawn) for drawn in replay.minibatches(5, 20)]
    assert len({tuple(batch.reward.tolist()) for batch in batches}) == 5
    assert all(len(b.reward) == 20 and by_step(b).items() <= expected.items() for b in batches)


def memories(past):
    """Return what a network has read since its last reset, and whether that was a first step."""
    for slot in past.slot.tolist():
        sequence, end = divmod(slot, len(past.first))
        starts = past.first[: end + 1, sequence].nonzero()
        start = int(starts[-1]) if len(starts) else 0
        seen = past.observation.features[start : end + 1, sequence, 0].tolist()
        assert past.action[start:end, sequence].tolist() == seen[:-1]
        yield seen, bool(len(starts))


@pytest.mark.parametrize("capacity", [24, 1000])
def test_a_memory_is_of_its_own_episode_and_has_had_its_burn_in(capacity):
    scripts = "..|.......x||..x......", ".........|......|x...."
    replay = fill(in_sequences(capacity, 2, length=4, burn_in=2), *scripts)
    firsts = {0, 3, 11, 12, 13, 16, 100, 110, 117, 118}
    batch = replay.batch(replay.merged(replay.sample(300), replay.sample(500)))
    present = batch.observation.features[:, 0].tolist()
    following = batch.next_obs.features[:, 0].tolist()
    rows = zip(memories(batch.past), memories(batch.next_past), present, following, strict=True)
    for i, ((seen, from_start), (later, _), now, then) in enumerate(rows):
        assert seen == list(range(int(seen[0]), int(now) + 1))
        assert not firsts & set(seen[1:])
        assert seen[0] in firsts if from_start else len(seen) > 2
        assert batch.terminated[i] or (later[: len(seen)] == seen and later[-1] == then)
    if capacity == 1000:
        assert set(present) == {*range(22), *range(100, 122)}


def test_a_replay_that_is_shorter_than_the_burn_in_still_gives_its_steps():
    replay = fill(in_sequences(2, 1, burn_in=9), "......")
    assert by_step(replay.batch(replay.sample(64))).keys() == {4, 5}
