"""Thin Gymnasium shells around the reward rules, and observation and action wrappers."""
