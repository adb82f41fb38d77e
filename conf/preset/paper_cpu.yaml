# @package _global_
# FlashSAC's published recipe for a simulator on a CPU
preset: paper_cpu
