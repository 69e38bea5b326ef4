"""Settings, the training loop and its parts."""
