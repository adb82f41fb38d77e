"""Soft actor-critic for discrete actions. Every expectation is an exact sum over the legal ones."""
