# @package _global_
# The settings that legged robots usually have in rsl_rl
preset: locomotion
