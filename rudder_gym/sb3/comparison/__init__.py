"""Trains an agent plain, as its best free rival and wrapped, and compares the true returns."""
