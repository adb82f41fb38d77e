"""One file for each algorithm, and the mathematics that they share."""
