"""Translates the config of an rsl_rl runner into a preset for `algo=ppo`."""

import math
from collections.abc import Mapping
from typing import Any

from rl_runner.errors import UserError

RENAMED = {
    "num_learning_epochs": "n_epochs",
    "num_mini_batches": "n_minibatches",
    "learning_rate": "learning_rate",
    "desired_kl": "desired_kl",
    "gamma": "gamma",
    "lam": "gae_lambda",
    "clip_param": "clip_range",
    "entropy_coef": "ent_coef",
    "value_loss_coef": "vf_coef",
    "max_grad_norm": "max_grad_norm",
}
# rsl_rl's PPO always works so.
ALWAYS = {
    "normalize_reward": False,
    "separate_clipping": True,
    "critic_observes": False,
    "adam_eps": 1e-8,
    "init": "pytorch",
}


def as_preset(runner: Mapping[str, Any], task_id: str) -> dict[str, Any]:
    """`runner` has the sections of rsl_rl 5: "algorithm", "actor" and "critic"."""
    theirs, actor, critic = runner["algorithm"], runner["actor"], runner["critic"]
    gaussian = actor["distribution_cfg"]
    own_parts = {section.get("class_name") for section in (theirs, actor, critic, gaussian)}
    own_parts.add(theirs.get("optimizer"))
    if own_parts := own_parts - {None, "PPO", "MLPModel", "GaussianDistribution", "adam"}:
        raise UserError(
            f"The rsl_rl settings of {task_id} use {min(own_parts)}, which has no twin here. Add "
            "preset=locomotion, and choose a network and an encoder yourself."
        )
    per_minibatch = theirs.get("normalize_advantage_per_mini_batch")
    algo = ALWAYS | {ours: theirs[name] for name, ours in RENAMED.items()}
    algo |= {
        "n_steps": runner["num_steps_per_env"],
        "lr_schedule": "adaptive" if theirs["schedule"] == "adaptive" else "constant",
        "clip_range_vf": theirs["clip_param"] if theirs["use_clipped_value_loss"] else None,
        "advantage_scope": "minibatch" if per_minibatch else "rollout",
        "normalize_observation": actor["obs_normalization"],
        "log_std_init": math.log(gaussian.get("init_std", 1.0)),
        "std_type": gaussian.get("std_type", "scalar"),
    }
    if critic["hidden_dims"] != actor["hidden_dims"]:
        algo["critic_sizes"] = list(critic["hidden_dims"])
    mlp = {"hidden_sizes": list(actor["hidden_dims"]), "activation": actor["activation"]}
    return {
        "iterations": runner["max_iterations"],
        "algo": algo,
        "by_network": {"mlp": {"network": mlp}},
    }
