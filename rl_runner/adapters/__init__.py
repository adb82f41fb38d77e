"""The adapters that turn Gymnasium and PettingZoo environments into batched tasks."""
