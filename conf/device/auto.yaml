# @package _global_
# CUDA if there is a GPU, or else the CPU (default)
device: auto
