"""Soft actor-critic by the recipe of FlashSAC (2026), which learns from few samples.

Its critics are categorical, its layers are batch-normed, and its weights keep their length.
"""
