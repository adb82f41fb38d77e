"""The checkpoint format, and what may be done with a checkpoint once it is open."""
