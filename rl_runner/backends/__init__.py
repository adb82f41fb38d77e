"""How work runs: the machine, compiled layers and CUDA graphs. Nothing here knows an algorithm."""
