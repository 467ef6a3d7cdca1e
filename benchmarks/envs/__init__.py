"""The environments that several benchmarks share."""
