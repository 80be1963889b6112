"""Cross-validation: the table is read once, and each fold is an ordinary fit on some of its rows.

Test rows are absent from a fold's data set, so nothing that a fit learns can come from them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np

from gbdt.auto.inputs import Inputs, make_objective, read_rows, read_times
from gbdt.auto.parameters import Parameters, loss_of, read_parameters
from gbdt.auto.plan import draw_seed
from gbdt.auto.splits import Split, deal_splits, read_splits, time_splits
from gbdt.auto.train import fit, warn_of_fits
from gbdt.dataset.dataset import tidy, unpack_eval_set
from gbdt.fit.monitor import Callback, check_callbacks
from gbdt.fit.scoring import Scorer
from gbdt.fit.units import find_units
from gbdt.inference.predict import add_trees
from gbdt.learner.leaves import Leaves
from gbdt.losses.links import LINKS, probabilities
from gbdt.losses.metrics import TINY
from gbdt.model.model import Model
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.communicator import Communicator
from gbdt.runtime.context import Context
from gbdt.table.sources import Source, open_table
from gbdt.table.stored import check_positions
from gbdt.table.table import DenseTable


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation:
    """What `cross_validate` returns.

    Attributes
    ----------
    predictions : each row's prediction by a model that did not train on it, in the order of ``X``.
        For classes, a column of probabilities for each of ``classes``. A row that several folds
        test has the mean of their predictions, and one that none tests has NaN.
    scores : for each metric, its value on each fold's test rows.
    models : each fold's `Model`.
    splits : each fold's training rows and test rows, as positions.
    classes : the labels, or None if the loss has no classes.
    """

    predictions: Doubles
    scores: dict[str, Doubles]
    models: list[Model]
    splits: list[Split]
    classes: Any

    def __repr__(self) -> str:
        scores = (f"{name}={v.mean():.4g}±{v.std():.2g}" for name, v in self.scores.items())
        return f"<gbdt.CrossValidation folds={len(self.models)} {' '.join(scores)}>"


def cross_validate(
    X: Any,
    y: Any,
    *,
    cv: Any = 5,
    sample_weight: Any = None,
    offset: Any = None,
    group: Any = None,
    eval_set: Any = None,
    callbacks: Sequence[Callback] | None = None,
    **parameters: Any,
) -> CrossValidation:
    """Fit a model on each fold's training rows, and predict and score its test rows.

    ``cv`` is a number of folds, a scikit-learn splitter, or pairs of training and test positions.
    A number spreads each class evenly, keeps together rows that are copies or share a
    ``group``, and with a ``time_column`` tests on later rows. The other arguments are `train`'s.
    Early stopping holds out some of a fold's training rows, and never sees its test rows.
    """
    given = read_parameters(parameters)
    check_callbacks(callbacks)
    eval_set = None if eval_set is None else unpack_eval_set(eval_set)
    data = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset, "group": group}
    inputs = read_rows(given, data, Communicator())
    splits, source = _split(cv, X, inputs, given), open_table(inputs.X)
    if not source.stored:
        source = replace(source, read=cache(source.read))
    models, scores, predictions = [], [], []
    for number, (training, test) in enumerate(splits):
        try:
            part = replace(inputs, dataset=inputs.dataset.take(training))
            models.append(fit(given, part, eval_set, callbacks or (), Communicator()))
            del part  # The next fold needs the room.
            raw, link = _predict_raw(models[-1], source, inputs, test)
            scores.append(_score(raw, models[-1].baseline, given, inputs, test))
        except ValueError as error:
            error.add_note(f"In fold {number} of cv.")
            raise
        predictions.append(LINKS[link](raw) if inputs.classes is None else probabilities(link, raw))
    warn_of_fits(models)
    return CrossValidation(
        _pool(predictions, splits, inputs.dataset.n_rows),
        {name: np.array([fold[name] for fold in scores]) for name in scores[0]},
        models,
        splits,
        inputs.classes,
    )


def _split(cv: Any, X: Any, inputs: Inputs, given: Parameters) -> list[Split]:
    dataset, has_classes = inputs.dataset, inputs.classes is not None
    if not (isinstance(cv, Integral) and int(cv) >= 2):
        if not hasattr(cv, "split"):
            check_positions(X, "", "cv")
        return read_splits(cv, X, dataset, has_classes)
    if given.time_column is not None:
        return time_splits(dataset, read_times(given.time_column, inputs.schema, dataset), int(cv))
    units = find_units(dataset, inputs.schema)
    return deal_splits(dataset, units, int(cv), draw_seed(given.random_state), has_classes)


def _predict_raw(
    model: Model, source: Source, inputs: Inputs, test: Indices
) -> tuple[Doubles, str]:
    """Raw predictions, rows first, and their link. They cover the classes that the model lacks."""
    raw = inputs.dataset.take(test, with_table=False).start_from(model.baseline)
    add_trees(model.trees, model.schema.encode(source.take(test), warns=False), raw, model.n_jobs)
    if model.classes is None or inputs.classes is None:
        return raw, model.link
    if len(model.classes) == len(inputs.classes):
        return raw, model.link
    shares = np.full((len(test), len(inputs.classes)), TINY)
    shares[:, np.isin(inputs.classes, model.classes)] = probabilities(model.link, raw).clip(TINY)
    return (shares, "shares") if model.link == "shares" else (np.log(shares), "softmax")


def _score(
    raw: Doubles, baseline: Doubles, given: Parameters, inputs: Inputs, test: Indices
) -> dict[str, float]:
    dataset = inputs.dataset.take(test, with_table=False)
    if dataset.weight is not None and not dataset.weight.any():
        raise ValueError("Every test row has the sample_weight 0. Drop such rows, or lower cv.")
    # As the table, predictions follow their rows through the tidying.
    dataset = replace(dataset, table=DenseTable(raw.T, len(raw)))
    dataset = tidy(dataset, loss_of(given).needs_queries)
    raw = np.array([dataset.table.column(k) for k in range(raw.shape[1])], np.float64)
    context = Context()
    objective = make_objective(given, dataset, inputs.classes)
    if len(baseline) == len(raw):  # Otherwise the model lacks a class.
        # A loss that follows the fit is frozen at its start, so that scores compare across models.
        start = np.ascontiguousarray(dataset.start_from(baseline).T)
        objective = objective.adapt(dataset, start, Leaves(dataset.n_rows, dataset.weight, context))
    return Scorer(given.eval_metric, dataset, objective, inputs.classes, context).score(raw)


def _pool(predictions: list[Doubles], splits: list[Split], n_rows: int) -> Doubles:
    sums, counts = np.zeros((n_rows, predictions[0].shape[1])), np.zeros((n_rows, 1))
    for predicted, (_, test) in zip(predictions, splits, strict=True):
        sums[test] += predicted
        counts[test] += 1
    means = sums / np.where(counts, counts, np.nan)
    return means[:, 0] if means.shape[1] == 1 else means
