# @package _global_
# The usual set-up elsewhere, for comparison
preset: classic
