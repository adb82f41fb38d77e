"""The commands. Only this layer meets Hydra or draws on the terminal."""
