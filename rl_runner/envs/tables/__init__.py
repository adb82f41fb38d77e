"""Reading tables as people really save them. It imports Polars, which is slow to load."""
