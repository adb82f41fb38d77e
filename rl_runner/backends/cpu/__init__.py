"""Tracing a PyTorch function into a program that a compiled interpreter runs on the CPU."""
