"""Fused operations, each beside a plain PyTorch twin that the tests hold it to."""
