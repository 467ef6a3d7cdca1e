"""Diagnosing and relabelling logged episodes."""
