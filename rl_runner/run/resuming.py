"""Gives a new learner and clock the state of a checkpoint."""

from rl_runner.backends import ranks
from rl_runner.errors import UserError
from rl_runner.run.checkpoints.format import Checkpoint
from rl_runner.run.checkpoints.rank_states import stored_ranks
from rl_runner.run.checkpoints.replay_files import read_replay
from rl_runner.run.checkpoints.weights import check_same_task
from rl_runner.run.clock import Clock
from rl_runner.run.learner import Learner
from rl_runner.run.plan import Plan
from rl_runner.run.ranks import followers


def resume(
    plan: Plan, checkpoint: Checkpoint, learner: Learner, clock: Clock, has_callback: bool
) -> list[str]:
    """Return notes on whatever does not carry on exactly. The checkpoint's state is used up."""
    state = checkpoint.state
    check_same_task(checkpoint, learner.env.spec, plan.folder.path)
    notes = [f"Changing {change}." for change in plan.changes]
    restart = "so its episodes restart. All else carries on."
    if (before := stored_ranks(state)) != ranks.count():
        notes.append(f"The run goes from {before} to {ranks.count()} ranks, {restart}")
    elif state["agent"].get("learner", state["agent"]).get("collector") == {}:
        notes.append(f"This task could not be saved, {restart} To save it, give it a state_dict.")
    try:
        read_replay(state, plan.folder.checkpoints)
    except UserError:
        if plan.config.checkpoint.replay:
            raise
        state["agent"]["replay"] = None
    if state["agent"].get("replay", {}) is None:
        notes.append(
            "The checkpoint has no replay buffer, so this resume is not exact. The policy fills a "
            "new one, and learning goes on after algo.learning_starts steps."
        )
    clock.load_state_dict(state["clock"])
    learner.take_state(followers.hand_out(state))
    state.clear()
    for name in learner.changes.unsaved:
        lost = f"This run's callback gave the task's {name} a value that no checkpoint can hold"
        if not has_callback:
            raise UserError(f"{lost}. Resume it from Python, with a callback that sets it again.")
        notes.append(f"{lost}, so the callback must set it again.")
    return notes
