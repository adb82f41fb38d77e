# @package _global_
# Thousands of envs, for a GPU. On one, `tuned` takes these by itself
preset: gpu
