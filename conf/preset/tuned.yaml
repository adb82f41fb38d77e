# @package _global_
# Our settings for this algorithm, task and network, if there are any (default)
preset: tuned
