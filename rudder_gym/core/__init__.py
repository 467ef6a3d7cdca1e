"""The model contract and what works with any model: tracking, cross-validation and rewards."""
