"""One run in several processes, which are called its ranks."""
