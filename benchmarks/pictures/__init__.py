"""Credit from pictures."""
