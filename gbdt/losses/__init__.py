"""What training minimises. Pass a name as ``loss``, or one of these for other settings."""

from gbdt.learner.leaves import Leaves
from gbdt.losses.base import Loss
from gbdt.losses.classification import CrossEntropy, Exponential, LogLoss
from gbdt.losses.counts import Gamma, Poisson, Tweedie
from gbdt.losses.ranking import LambdaRank
from gbdt.losses.regression import AbsoluteError, Huber, Quantile, SquaredError
from gbdt.losses.survival import AFT, Cox

BY_NAME: dict[str, type[Loss]] = {
    loss.name: loss
    for loss in (
        *(SquaredError, AbsoluteError, Huber, Quantile),
        *(Poisson, Gamma, Tweedie),
        *(LogLoss, CrossEntropy, Exponential, LambdaRank),
        *(Cox, AFT),
    )
}

__all__ = [
    "AFT",
    "AbsoluteError",
    "Cox",
    "CrossEntropy",
    "Exponential",
    "Gamma",
    "Huber",
    "LambdaRank",
    "Leaves",
    "LogLoss",
    "Loss",
    "Poisson",
    "Quantile",
    "SquaredError",
    "Tweedie",
]
