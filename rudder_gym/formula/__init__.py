"""Sparse regression on products of step features, for models, reward timing and summaries."""
