"""An encoded table together with its targets, weights, offsets and groups."""
