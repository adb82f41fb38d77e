# @package _global_
# PPO with short rollouts and a high rate, for a simulator of many envs
preset: quick
