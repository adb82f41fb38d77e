"""`hydra/sweeper=optuna`: a search for settings, which ends by trying its best on fresh seeds."""
