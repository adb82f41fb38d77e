# @package _global_
# PPO with one core, an LTC by default, under the actor's and the critic's own MLPs
preset: shared
