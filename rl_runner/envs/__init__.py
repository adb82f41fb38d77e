"""The tasks, and the bridge that turns Gymnasium environments into batched ones."""
