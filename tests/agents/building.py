"""Agents outside a run, for tests that look inside one."""

import torch

from rl_runner.backends.runtime import Runtime
from rl_runner.cli.arguments import plan_training


def agent_for(config, env, network, device="cpu"):
    policy = config.build_policy(env.spec, network).to(device)
    runtime = Runtime(torch.device(device), seed=0)
    return config.build_agent(policy, runtime.place(env), runtime)


def build(overrides, device="cpu"):
    config = plan_training(overrides.split(), None).config
    env = config.env.build(config.env.num_envs, training=True)
    torch.manual_seed(0)
    return agent_for(config.algo, env, config.network, device)


def collect(agent):
    agent.rollout.collect(agent.player)
    return agent.rollout


def update(agent, drawn, learning_rate=1e-3):
    """Learn from one minibatch, and return its metrics."""
    agent.scheduled["learning_rate"].fill_(learning_rate)
    agent.updater.learn([drawn])
    return agent.updater.take_means()
