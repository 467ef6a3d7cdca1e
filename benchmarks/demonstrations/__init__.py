"""Learning from a few successful runs."""
