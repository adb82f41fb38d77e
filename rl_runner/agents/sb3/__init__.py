"""The stock algorithms of Stable-Baselines3, run as agents."""
