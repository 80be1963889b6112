"""Find out how to call the user's metric function, by trying it on made-up predictions."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.losses.objectives import Objective
from gbdt.runtime.arrays import Doubles

NEARLY = 0.999  # A trial's best prediction stops short of the truth, where a logarithm may fail.


@dataclass(frozen=True)
class UserMetric:
    """A function of ``(y, prediction)``, and the form in which it takes classes."""

    function: Callable[..., float]
    labels: NDArray[Any] | None = None  # What to call each class. With rows, a one-hot code.
    takes_labels: bool = False  # In place of probabilities.
    greater_is_better: bool = False

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def __call__(self, prediction: Doubles, y: Doubles, weight: Doubles | None) -> float:
        """Rows come first. A classifier's ``prediction`` has a probability for each class."""
        if self.labels is not None:
            y = self.labels[y[:, 0].astype(np.intp)]
            if self.takes_labels:
                prediction = self.labels[prediction.argmax(axis=1)]
            elif len(self.labels) == 2:
                prediction = prediction[:, self._positive_class(self.labels)]
        elif self.takes_labels:
            prediction = prediction.round()
        # Copies, since the function may write to them.
        arguments = [np.array(a[:, 0] if a.shape[1:] == (1,) else a) for a in (y, prediction)]
        weights = {} if weight is None else {"sample_weight": weight.copy()}
        return float(self.function(*arguments, **weights))

    def _positive_class(self, labels: NDArray[Any]) -> int:
        """The second, unless the function's ``pos_label`` names the first, as 1 does of 1 and 2."""
        try:
            named = inspect.signature(self.function).parameters.get("pos_label")
        except ValueError:  # A compiled function may have no signature.
            return 1
        return 0 if named and labels[:1].tolist() == [named.default] else 1


def study(
    function: Callable[..., float],
    y: Doubles,
    weight: Doubles | None,
    classes: NDArray[Any] | None,
    objective: Objective,
) -> UserMetric:
    """Take the first form in which ``function`` tells perfect predictions from poor ones.

    Greater is better if the perfect ones score highest, unless the function says so itself.
    """
    name = UserMetric(function).name
    if weight is not None and not _takes_weights(function):
        raise TypeError(
            "The rows have weights, from sample_weight or class_weight, but the eval_metric "
            f"{name!r} takes none. Define it as (y, prediction, sample_weight=None)."
        )
    if classes is None:
        trials = _trials(objective.best_predictions(y))
    else:
        trials = _class_trials(y, len(classes))
    chosen, errors = None, []
    for metric in _forms(function, classes, objective.is_multilabel):
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                perfect, *poor = (metric(trial, y, weight) for trial in trials)
        except (IndexError, TypeError, ValueError) as error:
            errors.append(error)
            continue
        if leads := [perfect - score for score in poor if _differ(perfect, score)]:
            chosen = replace(metric, greater_is_better=min(leads) > 0)
            break
        chosen = chosen or metric
    if chosen is None:
        errors[0].add_note(
            f"The eval_metric {name!r} is called as (y, prediction), with values, probabilities "
            "or labels as the prediction. Bind any other argument with functools.partial."
        )
        if len(errors) > 1 and str(errors[1]) != str(errors[0]):
            errors[0].add_note(f"Given labels in place of probabilities, it says: {errors[1]}")
        raise errors[0]
    declared = getattr(function, "greater_is_better", chosen.greater_is_better)
    return replace(chosen, greater_is_better=bool(declared))


def _differ(a: float, b: float) -> bool:
    """By more than rounding. NaN differs from nothing."""
    return abs(a - b) > 1e-9 * min(abs(a), abs(b))


def _forms(
    function: Callable[..., float], classes: NDArray[Any] | None, is_multilabel: bool
) -> Iterator[UserMetric]:
    yield UserMetric(function, classes)
    if is_multilabel:
        yield UserMetric(function, takes_labels=True)
    if classes is not None:
        positions = np.arange(len(classes))
        yield UserMetric(function, classes, takes_labels=True)
        yield UserMetric(function, positions)
        yield UserMetric(function, positions, takes_labels=True)
        yield UserMetric(function, np.eye(len(classes), dtype=np.int8))


def _trials(y: Doubles) -> list[Doubles]:
    """Nearly perfect; then in reverse order, too low and too high. All stay inside y's range."""
    low, high = y.min(axis=0), y.max(axis=0)
    poor = [0.1 * y + 0.9 * wrong for wrong in (low + (high - y), low, high)]
    return [NEARLY * trial + (1 - NEARLY) * (low + high) / 2 for trial in (y, *poor)]


def _class_trials(y: Doubles, n_classes: int) -> list[Doubles]:
    """Nearly sure of the right class; then of a wrong one."""
    return [
        NEARLY * (np.arange(n_classes) == chosen) + (1 - NEARLY) / n_classes
        for chosen in (y, (y + 1) % n_classes)
    ]


def _takes_weights(function: Callable[..., float]) -> bool:
    try:
        inspect.signature(function).bind_partial(sample_weight=None)
    except TypeError:
        return False
    except ValueError:  # A compiled function may have no signature, so the call must tell.
        pass
    return True
