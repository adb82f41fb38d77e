# @package _global_
# The schemas' defaults alone
preset: none
