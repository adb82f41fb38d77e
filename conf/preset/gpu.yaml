# @package _global_
# Thousands of copies, for a GPU
preset: gpu
