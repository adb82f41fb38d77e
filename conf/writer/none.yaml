# @package _global_
# Only metrics.csv and TensorBoard (default)
writer: null
