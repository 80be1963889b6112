"""The entry points of training, and all that they choose. A client of `gbdt.fit`."""
