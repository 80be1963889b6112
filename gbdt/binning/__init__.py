"""Sort and bin a table's columns once, and lay out their histograms. Start at `binning.py`."""
