# @package _global_
# The first visible GPU
device: cuda
