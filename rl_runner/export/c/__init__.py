"""A policy as C99, generated from a trace of the PyTorch code that trained.

`tracing` follows one step, `rules` turns each operation into the loops of a `program`, `source`
writes those as C, `files` adds the header, and `compiled` runs the result.
"""
