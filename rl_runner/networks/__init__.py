"""Cores, encoders, action heads and normalisers, and the policies built from them."""
