"""The reward and termination of a step under a new goal, checked against the task's real steps."""

import logging
import math
from dataclasses import asdict, dataclass, field

import torch
from torch import Tensor

from rl_runner.errors import UserError
from rl_runner.experience.goals import Goals, has_goals, same_rewards
from rl_runner.interfaces import BatchedEnv, State

log = logging.getLogger(__name__)

NOISE = 0.1  # An observed goal may be off by this share of its distance from the desired one.
FEWEST_CASES = 5  # Fewer steps than this may be a simulator's glitch, or chance.
MOST_WRONG_SHARE = 0.002


@dataclass
class Evidence:
    """What the real steps have shown so far. Endings that compute_terminated gives are left out."""

    steps: int = 0
    wrong_rewards: int = 0
    endings: int = 0
    endings_at_goal: int = 0
    highest_continuing: float | None = None  # The highest reward of a step that did not terminate.
    ending_rewards: list[float] = field(default_factory=list)  # The lowest few that are above it.
    has_terminated: bool = False  # compute_terminated works, and no real step has contradicted it.
    uses_terminated: bool = False  # It is worth calling, since some episode can terminate.
    is_off: bool = False


class Relabeller:
    def __init__(self, goals: Goals, is_required: bool) -> None:
        self.goals, self.is_required = goals, is_required
        self.seen = Evidence(has_terminated=goals.has_terminated)
        self.seen.uses_terminated = goals.ends_at_goal

    def outcome(
        self, achieved: Tensor, old_goal: Tensor, goal: Tensor, terminated: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return reward[B] and terminated[B] for steps whose old_goal[B, G] becomes goal[B, G]."""
        reward, terminated = self.goals.reward(achieved, goal), terminated.clone()
        if terminated.any():  # A real ending is kept only if the old goal was not its cause.
            ended = terminated.clone()
            old = achieved[ended], old_goal[ended]
            terminated[ended] = ~self._ends(*old, self.goals.reward(*old))
        return reward, terminated | self._ends(achieved, goal, reward)

    def review(self, achieved: Tensor, goal: Tensor, reward: Tensor, terminated: Tensor) -> None:
        """Compare the task's functions with B real steps, and learn which steps end an episode."""
        computed = self.goals.reward(achieved, goal)
        agrees = same_rewards(computed, reward)
        self.seen.steps += len(reward)
        if not agrees.all():
            self._review_rewards(*(part[~agrees] for part in (achieved, goal, reward, computed)))
        if agrees.any() and not self.seen.is_off:
            self._review_endings(*(part[agrees] for part in (achieved, goal, computed, terminated)))

    def _review_rewards(
        self, achieved: Tensor, goal: Tensor, reward: Tensor, computed: Tensor
    ) -> None:
        """Rounding or sensor noise can move a goal across a threshold, which is not an error."""
        moved = [achieved.float().lerp(goal.float(), share) for share in (-NOISE, NOISE)]
        nearby = torch.stack([computed, *(self.goals.reward(each, goal) for each in moved)])
        is_wrong = (reward < nearby.amin(0)) | (reward > nearby.amax(0))
        self.seen.wrong_rewards += int(is_wrong.sum())
        allowed = max(FEWEST_CASES - 1, MOST_WRONG_SHARE * self.seen.steps)
        if is_wrong.any() and self.seen.wrong_rewards > allowed:
            self._stop(
                f"a real step had the reward {reward[is_wrong][0]:.4g}, where compute_reward gives "
                f"{computed[is_wrong][0]:.4g}. A wrapper that changes rewards needs its own "
                "compute_reward, which must work with an empty info"
            )

    def _review_endings(
        self, achieved: Tensor, goal: Tensor, reward: Tensor, terminated: Tensor
    ) -> None:
        seen, unexplained = self.seen, terminated
        seen.uses_terminated |= bool(terminated.any())
        if seen.has_terminated and seen.uses_terminated:
            predicted = self.goals.terminated(achieved, goal)
            seen.has_terminated = not (predicted & ~terminated).any()
            unexplained = terminated & ~predicted if seen.has_terminated else terminated
        known = [] if seen.highest_continuing is None else [seen.highest_continuing]
        seen.highest_continuing = max(known + reward[~terminated].tolist(), default=None)
        endings = reward[unexplained].tolist()
        floor = -math.inf if seen.highest_continuing is None else seen.highest_continuing
        above = sorted(value for value in seen.ending_rewards + endings if value > floor)
        seen.ending_rewards = above[: 4 * FEWEST_CASES]
        seen.endings += len(endings)
        seen.endings_at_goal += sum(value >= self.goals.best_reward for value in endings)
        if not above and seen.endings == seen.endings_at_goal >= FEWEST_CASES:
            self._stop(
                "the task's episodes end only at the goal, but not every time that it is reached, "
                "so the ending under another goal is unknown"
            )

    def _ends(self, achieved: Tensor, goal: Tensor, reward: Tensor) -> Tensor:
        """A step ends if compute_terminated says so, or if real steps with its reward all did."""
        seen, rewards = self.seen, self.seen.ending_rewards
        is_known = rewards and (
            len(rewards) >= FEWEST_CASES or rewards[0] >= self.goals.best_reward
        )
        ends = reward >= (rewards[0] if is_known else math.inf)
        if seen.has_terminated and seen.uses_terminated:
            ends |= self.goals.terminated(achieved, goal)
        return ends

    def _stop(self, reason: str) -> None:
        log.warning(_turned_off(reason, self.is_required))
        self.seen.is_off = True

    def state_dict(self) -> State:
        return {"evidence": asdict(self.seen), "is_batched": self.goals.is_batched}

    def load_state_dict(self, state: State) -> None:
        self.seen, self.goals.is_batched = Evidence(**state["evidence"]), state["is_batched"]


def build_relabeller(
    env: BatchedEnv, features: Tensor, choice: bool | None, has_memory: bool, notes: list[str]
) -> Relabeller | None:
    """Return None if HER is off. `choice` is algo.hindsight, and features[N, D] are the task's."""
    if choice is False or (choice is None and not has_goals(env.spec.frame_space)):
        return None
    try:
        if has_memory:
            raise UserError("it needs a network with no memory and no previous action, such as mlp")
        if env.spec.history > 1:
            raise UserError("it needs env.history=1")
        goals = Goals(env, features)
    except UserError as error:
        notes.append(_turned_off(str(error), bool(choice)))
        return None
    notes.append("This task has goals, so the run uses hindsight experience replay (HER).")
    if not goals.is_batched:
        notes.append(
            "The task's compute_reward does not give the same rewards for a batch as for single "
            "goals, so it is called for one goal at a time, which is slower."
        )
    return Relabeller(goals, is_required=bool(choice))


def _turned_off(reason: str, is_required: bool) -> str:
    """Return the line that tells the user, or refuse if they asked for HER."""
    if is_required:
        raise UserError(
            f"algo.hindsight=true cannot be used, because {reason}. To train without it, set "
            "algo.hindsight=false."
        )
    return f"Hindsight is off, because {reason}."
