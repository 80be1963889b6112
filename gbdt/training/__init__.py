"""From rows and parameters to a model. Start reading at `train.py`."""
