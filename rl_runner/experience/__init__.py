"""Gathering experience from a batched environment, and storing it."""
