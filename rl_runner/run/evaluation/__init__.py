"""Playing episodes with a frozen policy: to choose a checkpoint, to score it, or to film it."""
