"""The files that a run or a command writes."""
