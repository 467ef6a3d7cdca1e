"""Reading saved models and learners of every format version."""
