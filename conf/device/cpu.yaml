# @package _global_
# The CPU
device: cpu
