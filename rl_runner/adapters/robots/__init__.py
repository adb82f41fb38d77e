"""Robot simulators: mjlab, MuJoCo Playground, and those that are made for rsl_rl."""
