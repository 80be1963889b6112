"""A loss applied to all of a model's outputs. Arrays are shaped ``(n_outputs, n_rows)``."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from gbdt.data.table import Doubles
from gbdt.kernels.derivatives import softmax, softmax_loss
from gbdt.losses import LambdaRank, Leaves, LogLoss, Loss, Quantile, SquaredError
from gbdt.peers.group import current_peers
from gbdt.training.samples import Sample

LOSS_LINKS = ["identity", "exp", "logistic", "half_logistic"]  # The others join several outputs.


class Objective(Protocol):
    link: str
    n_outputs: int

    @property
    def loss(self) -> Loss: ...

    def baseline(self, sample: Sample, offset: Doubles, rows: Leaves) -> Doubles: ...

    def adapt(self, sample: Sample, raw: Doubles, rows: Leaves) -> "Objective": ...

    def derivatives(self, sample: Sample, raw: Doubles, grad: Doubles, hess: Doubles) -> None: ...

    def leaf_values(
        self, sample: Sample, raw: Doubles, output: int, leaves: Leaves
    ) -> Doubles | None: ...

    def value(self, sample: Sample, raw: Doubles) -> Doubles:
        """Return the losses, shaped ``(n_targets, n_rows)``."""


class PerOutput:
    """Each output has a loss of its own, on its own target or on the only one."""

    def __init__(self, losses: Sequence[Loss], link: str) -> None:
        self.losses, self.loss, self.link, self.n_outputs = losses, losses[0], link, len(losses)

    def _each(self, sample: Sample) -> list[tuple[int, Loss, Doubles]]:
        return [(k, loss, self._target(sample, k)) for k, loss in enumerate(self.losses)]

    def _target(self, sample: Sample, output: int) -> Doubles:
        y: Doubles = sample.y[output % len(sample.y)]
        if self.link == "shares":  # A single output is the share of the second class.
            return np.where(y == output + (self.n_outputs == 1), 1.0, 0.0)
        return y

    def baseline(self, sample: Sample, offset: Doubles, rows: Leaves) -> Doubles:
        return np.array([loss.baseline(y, offset[k], rows) for k, loss, y in self._each(sample)])

    def adapt(self, sample: Sample, raw: Doubles, rows: Leaves) -> "PerOutput":
        adapted = [loss.adapt(y, raw[k], rows) for k, loss, y in self._each(sample)]
        return PerOutput(adapted, self.link)

    def derivatives(self, sample: Sample, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        for k, loss, y in self._each(sample):
            loss.derivatives(y, raw[k], grad[k], hess[k])

    def leaf_values(
        self, sample: Sample, raw: Doubles, output: int, leaves: Leaves
    ) -> Doubles | None:
        return self.losses[output].leaf_values(self._target(sample, output), raw[output], leaves)

    def value(self, sample: Sample, raw: Doubles) -> Doubles:
        values = [loss.value(y, raw[k]) for k, loss, y in self._each(sample)]
        if len(values) == 1:
            return values[0][None]
        return np.stack(values) if len(sample.y) > 1 else np.mean(values, axis=0, keepdims=True)


class Softmax:
    """Log loss for more than two classes, with an output for each."""

    link = "softmax"

    def __init__(self, n_classes: int) -> None:
        self.loss: Loss = LogLoss()
        self.n_outputs = n_classes

    def baseline(self, sample: Sample, offset: Doubles, rows: Leaves) -> Doubles:
        """Rescale the classes until each one's expected share is its true share."""
        shares = np.array([rows.mean(sample.y[0] == k)[0] for k in range(self.n_outputs)])
        log_shares = np.log(np.maximum(shares, 1e-15))
        baseline = log_shares.copy()
        for _ in range(0 if sample.offset is None else 200):
            raw = offset + baseline[:, None]
            expected = [rows.mean(share)[0] for share in np.exp(raw - _log_sum_exp(raw))]
            step = log_shares - np.log(np.maximum(expected, 1e-15))
            baseline += step
            if np.abs(step).max() < 1e-10:
                break
        centred: Doubles = baseline - baseline.mean()
        return centred

    def adapt(self, sample: Sample, raw: Doubles, rows: Leaves) -> "Softmax":
        return self

    def derivatives(self, sample: Sample, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        softmax(sample.y[0], raw, grad, hess)

    def leaf_values(self, sample: Sample, raw: Doubles, output: int, leaves: Leaves) -> None:
        return None

    def value(self, sample: Sample, raw: Doubles) -> Doubles:
        return softmax_loss(sample.y[0], raw)


class Ranking(PerOutput):
    """One output, whose loss needs to know the queries."""

    loss: LambdaRank

    def adapt(self, sample: Sample, raw: Doubles, rows: Leaves) -> "Ranking":
        return self

    def derivatives(self, sample: Sample, raw: Doubles, grad: Doubles, hess: Doubles) -> None:
        self.loss.derivatives(sample.y[0], raw[0], grad[0], hess[0], sample.queries)

    def value(self, sample: Sample, raw: Doubles) -> Doubles:
        return self.loss.value(sample.y[0], raw[0], sample.queries)[None]


def _log_sum_exp(raw: Doubles) -> Doubles:
    top = raw.max(axis=0)
    total: Doubles = top + np.log(np.exp(raw - top).sum(axis=0))
    return total


def _check_rankable(sample: Sample) -> None:
    if len(sample.y) > 1:
        raise ValueError(f"Ranking needs one grade per row, but y has {len(sample.y)} columns.")
    changes = np.flatnonzero(np.diff(sample.y[0])) + 1
    peers = current_peers()
    is_rankable = peers.max(not np.isin(changes, sample.queries.starts).all())
    if not is_rankable and len(peers.union(sample.y[0])) > 1:
        raise ValueError(
            "Ranking learns from rows of one query, but no query has two different grades. "
            "Give the rows that compete the same id in group."
        )


def make_objective(
    loss: Loss,
    sample: Sample,
    n_classes: int,
    quantile: float | Sequence[float] | None,
    ensemble: str,
) -> Objective:
    n_targets = len(sample.y)
    if loss.link not in LOSS_LINKS:
        raise ValueError(f"A loss's link must be one of {LOSS_LINKS}, not {loss.link!r}.")
    if ensemble == "forest" and type(loss) is LogLoss and sample.offset is None:
        return PerOutput([SquaredError()] * (1 if n_classes == 2 else n_classes), "shares")
    if ensemble == "forest" and not (loss.link == "identity" and loss.unit_hessian):
        raise ValueError(
            f"A forest averages on the target's own scale, which loss={loss.name!r} does not "
            "allow here. Use a loss on residuals, log_loss without offset, or ensemble='boosting'."
        )
    if isinstance(loss, LambdaRank):
        _check_rankable(sample)
        return Ranking([loss], "identity")
    if n_classes > 2:
        if type(loss) is not LogLoss:
            raise ValueError(
                f"Only binary classification is supported by loss={loss.name!r}, but y has "
                f"{n_classes} classes. Use loss='log_loss'."
            )
        return Softmax(n_classes)
    if quantile is None:
        return PerOutput([loss] * n_targets, loss.link)
    levels = np.atleast_1d(quantile).tolist()
    if len(levels) == 1:
        return PerOutput([Quantile(levels[0])] * n_targets, "identity")
    if levels != sorted(set(levels)):
        raise ValueError(f"quantile must ascend without repeats. Use {sorted(set(levels))}.")
    if n_targets > 1:
        raise ValueError("Several quantiles need a single target. Fit a model for each target.")
    return PerOutput([Quantile(level) for level in levels], "sorted")
