"""Long learning runs and timings. docs/results.md has their figures."""
