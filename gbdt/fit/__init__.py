"""Prepare a problem, run rounds on it, and assemble a model. Nothing here chooses a setting."""
