"""Writing a trained policy in a form that runs without this package."""
