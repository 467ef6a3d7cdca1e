"""Gymnasium wrappers of rewards, observations and actions."""
