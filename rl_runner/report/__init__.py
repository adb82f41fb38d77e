"""Comparing runs: reading their folders, the statistics over seeds, and the page."""
