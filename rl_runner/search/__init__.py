"""A search for settings with Optuna, which ends by trying its best trials on fresh seeds."""
