"""Networks that only stored checkpoints need."""
