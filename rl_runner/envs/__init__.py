"""A package for each of our tasks, and the adapters for everyone else's."""
