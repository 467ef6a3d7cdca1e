"""Scores and plots that show whether credit lands on the right steps."""
