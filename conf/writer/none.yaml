# @package _global_
# Only metrics.csv and TensorBoard; add your own through --config-dir (default)
writer: null
