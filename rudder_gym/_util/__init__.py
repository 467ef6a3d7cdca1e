"""Plumbing that knows nothing about episodes or models."""
