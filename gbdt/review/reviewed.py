"""The methods by which a model is judged."""

from gbdt.explain.explained import Explained


class Reviewed(Explained):
    pass
