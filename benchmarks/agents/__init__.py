"""Agents trained with and without the wrapper."""
