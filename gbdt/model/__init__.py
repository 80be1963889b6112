"""A fitted model and what can be done with one. Nothing here knows about training."""
