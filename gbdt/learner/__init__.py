"""The parts of the grower (``_tree``): gradients, histograms, the row partition and the leaves."""
