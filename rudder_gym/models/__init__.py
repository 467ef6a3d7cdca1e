"""Return-decomposition models: they learn which steps earned an episode's return."""
