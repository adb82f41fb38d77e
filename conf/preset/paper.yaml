# @package _global_
# The settings of an algorithm's authors, for a GPU
preset: paper
