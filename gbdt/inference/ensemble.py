"""What a fitted model holds, and how it predicts."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.roles import split_roles
from gbdt.dataset.targets import read_numbers
from gbdt.inference.checks import check_trees, freeze, round_ends
from gbdt.inference.intervals import check_margins, interval
from gbdt.inference.predict import add_trees, run_in_chunks
from gbdt.inference.predictor import Predictor
from gbdt.losses.curves import SurvivalCurve, read_times
from gbdt.losses.links import LINKS, class_count, probabilities, raw_threshold
from gbdt.runtime.arrays import Doubles
from gbdt.schema.schema import Schema
from gbdt.schema.streaming import stream_table
from gbdt.table.sources import is_streamed, open_once
from gbdt.table.table import Table, as_matrix
from gbdt.trees import Trees


class Ensemble:
    """A schema, trees and a link. `gbdt.Model` documents the attributes."""

    def __init__(
        self,
        *,
        schema: Schema,
        trees: Trees,
        baseline: Doubles,
        link: str,
        trees_per_round: int | Sequence[int],
        n_averaged_rounds: int = 0,
        classes: NDArray[Any] | None = None,
        threshold: float | None = None,
        needs_offset: bool = False,
        parameters: dict[str, Any],
        history: dict[str, list[float]],
        validation: dict[str, str] | None = None,
        margins: list[list[float]] | None = None,
        survival: SurvivalCurve | None = None,
        leaf_errors: Any = (),
        metadata: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.schema = schema
        self._trees = trees
        self._baseline = np.array(baseline, np.float64)
        self.link = link
        self.round_ends = round_ends(len(trees), trees_per_round)
        self.n_averaged_rounds = int(n_averaged_rounds)
        self.classes = classes
        self.needs_offset = bool(needs_offset)
        self.parameters = parameters
        self.history = history
        self.validation = validation or {}
        self.margins = margins or []
        self.survival = survival
        self.leaf_errors = np.array(leaf_errors, np.float64)
        self.metadata = {} if metadata is None else metadata
        self.n_jobs = n_jobs
        self.timings: dict[str, float] = {}
        self._check()
        self.threshold = threshold
        freeze(self.baseline, self.round_ends)
        self._predictor = Predictor(trees)

    @property
    def trees(self) -> Trees:
        # Read-only, because the predictor is prepared from them once.
        return self._trees

    @property
    def baseline(self) -> Doubles:
        return self._baseline

    @property
    def n_rounds(self) -> int:
        return len(self.round_ends)

    @property
    def trees_per_round(self) -> int:
        """The trees in the last round. Other rounds can have other sizes."""
        return int(np.diff(self.round_ends, prepend=0)[-1]) if self.n_rounds else self.n_outputs

    @property
    def n_outputs(self) -> int:
        return len(self.baseline)

    @property
    def is_multilabel(self) -> bool:
        """Whether a row may have several of the `classes`, so that `predict` flags each."""
        return self.classes is not None and self.link == "logistic" and self.n_outputs > 1

    @property
    def threshold(self) -> float | None:
        """None unless there are two classes. Setting None restores 0.5."""
        return self._threshold

    @threshold.setter
    def threshold(self, threshold: float | None) -> None:
        has_two = self.classes is not None and self.n_outputs == 1 + (self.link == "softmax")
        if threshold is not None and not has_two:
            raise ValueError("Only a classifier of two classes has a threshold.")
        if threshold is not None and not (isinstance(threshold, Real) and 0 < threshold < 1):
            raise ValueError(f"threshold must be above 0 and below 1, but it is {threshold!r}.")
        self._threshold = float(threshold or 0.5) if has_two else None
        # A row gets the second class if its raw prediction is above this.
        self.raw_threshold = raw_threshold(self.link, self._threshold or 0.5)

    def predict(self, X: Any, *, offset: Any = None) -> NDArray[Any]:
        """Values on the target's scale, or class labels: the most probable, or by `threshold`."""
        return self._predictions(self._raw(X, offset))

    def predict_proba(self, X: Any, *, offset: Any = None) -> Doubles:
        """Probabilities shaped ``(n_rows, n_classes)``, in the order of ``classes``."""
        self._require_classes("predict")
        return probabilities(self.link, self._raw(X, offset))

    def predict_raw(self, X: Any, *, offset: Any = None) -> Doubles:
        """The sum of the baseline, the offset and the trees, before the link."""
        return _squeeze(self._raw(X, offset))

    def predict_interval(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> Doubles:
        """Bounds, ``(n_rows, 2)``, that hold that share of new targets. Needs a quantile model."""
        return interval(LINKS[self.link](self._raw(X, offset)), self.margins, coverage)

    def predict_survival(self, X: Any, times: Any, *, offset: Any = None) -> Doubles:
        """Each row's chance of no event up to and including each time: ``(n_rows, n_times)``."""
        if self.survival is None:
            raise ValueError("predict_survival needs a model trained with loss='cox' or 'aft'.")
        return self.survival.chances(self._raw(X, offset), read_times(times))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[NDArray[Any]]:
        """What `predict` gives after each round."""
        return map(self._predictions, self._stages(*self._start(X, offset)))

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Doubles]:
        """What `predict_proba` gives after each round."""
        self._require_classes("staged_predict")
        return (probabilities(self.link, raw) for raw in self._stages(*self._start(X, offset)))

    def apply(self, X: Any, *, offset: Any = None) -> NDArray[np.int32]:
        """Each row's leaf in each tree, ``(n_rows, n_trees)``, as a node counted from the root.

        Leaves do not depend on the offset, so here it may be left out.
        """
        table = self._table(X, offset, streams=True)
        leaves = np.empty((table.n_rows, len(self._trees)), np.int32)
        run_in_chunks(self._predictor.apply, table, leaves, len(self._trees), self.n_jobs)
        return leaves

    def encode(self, X: Any) -> Doubles:
        """``X`` as the float64 matrix that the trees see, and that exported models take.

        Columns are in the order of training, followed by those of ``schema.derived``. A level is
        its position in ``schema.levels``, a time is in seconds, and a missing value or a level
        that the model does not know is NaN.
        """
        return as_matrix(self.schema.encode(X))

    def __repr__(self) -> str:
        facts = {
            "loss": self.parameters.get("loss"),
            "link": self.link,
            "classes": None if self.classes is None else len(self.classes),
            "outputs": self.n_outputs if self.classes is None and self.n_outputs > 1 else None,
            "columns": self.schema.n_columns,
            "rounds": self.n_rounds,
            "trees": len(self._trees),
            "leaves": (len(self._trees.nodes) + len(self._trees)) // 2,
            "needs_offset": self.needs_offset or None,
        }
        shown = (f"{name}={fact!r}" for name, fact in facts.items() if fact is not None)
        return f"<gbdt.Model {' '.join(shown)}>"

    @property
    def _labels(self) -> NDArray[Any] | None:
        """The classes that ``y`` holds. A multi-label target holds flags instead."""
        return None if self.is_multilabel else self.classes

    def _check(self) -> None:
        if self.link not in LINKS:
            raise ValueError(f"link must be one of {list(LINKS)}, but it is {self.link!r}.")
        if self.baseline.ndim != 1 or not self.n_outputs or not np.isfinite(self.baseline).all():
            raise ValueError("baseline must hold one finite number for each output.")
        if not 0 <= self.n_averaged_rounds <= self.n_rounds:
            raise ValueError(f"n_averaged_rounds must be from 0 to {self.n_rounds}.")
        n_classes = class_count(self.link, self.n_outputs)
        if self.classes is not None and self.classes.shape != (n_classes,):
            raise ValueError(
                f"link={self.link!r} on {self.n_outputs} output(s) cannot give probabilities "
                f"for {self.classes.size} classes."
            )
        if self.survival and (self.link, self.n_outputs) != ("exp", 1):
            raise ValueError("survival needs one output, under the link 'exp'.")
        if len(self.leaf_errors) not in (0, np.count_nonzero(self._trees.nodes["column"] < 0)):
            raise ValueError("leaf_errors must be empty, or have one item for each leaf.")
        check_margins(self.margins, self.n_outputs)
        check_trees(self._trees, self.schema, self.n_outputs)

    def _require_classes(self, alternative: str) -> None:
        if self.classes is None:
            raise ValueError(
                f"This model is not a classifier, so it has no probabilities. Use {alternative}."
            )

    def _encode(self, X: Any, streams: bool) -> Table:
        """With ``streams``, a table that is too large to hold stays where it is."""
        if streams and is_streamed(X := open_once(X, self.schema.names or ())):
            return stream_table(self.schema, X, warns=True)
        return self.schema.encode(X)

    def _table(self, X: Any, offset: Any, *, streams: bool = False) -> Table:
        """The encoded rows. An offset is optional, and only checked."""
        if offset is None:
            return self._encode(X, streams)
        return self._start(X, offset, streams=streams)[0]

    def _start(self, X: Any, offset: Any, *, streams: bool = False) -> tuple[Table, Doubles]:
        """The encoded rows, and their raw predictions before any tree."""
        if offset is not None:
            X, per_row = split_roles(X, {"offset": offset})
            offset = per_row["offset"]
        table = self._encode(X, streams)
        raw = np.empty((table.n_rows, len(self.baseline)))
        raw[...] = self.baseline
        if offset is not None:
            raw += self._read_offset(offset, len(raw))
        elif self.needs_offset:
            raise ValueError(
                "This model was fitted with an offset, so it needs offset= to predict. "
                "Pass offset=0 to predict without one."
            )
        return table, raw

    def _read_offset(self, offset: Any, n_rows: int) -> Doubles:
        if not self.needs_offset:
            raise ValueError(
                "This model was fitted without an offset, so it takes none. "
                "Leave out offset=, or fit with it."
            )
        is_one = np.isscalar(offset) or getattr(offset, "shape", None) == ()
        numbers = read_numbers(np.full(n_rows, offset) if is_one else offset, "offset", n_rows)
        # Softmax would cancel an offset that all classes share, so it takes only a plain 0.
        if numbers.ndim == 1 and (self.link != "softmax" or (is_one and offset == 0)):
            return numbers[:, None]
        if numbers.shape != (n_rows, self.n_outputs):
            raise ValueError(
                f"offset needs one column for each of the model's {self.n_outputs} output(s), "
                f"but its shape is {numbers.shape}."
            )
        return numbers

    def _raw(self, X: Any, offset: Any) -> Doubles:
        if offset is None and not self.needs_offset:
            row = self.schema.row_encoder.encode(X)
            if row is not None:
                return self._predictor.predict_row(row, self._baseline)
        table, raw = self._start(X, offset, streams=True)
        run_in_chunks(self._predictor.add, table, raw, len(self._trees.outputs), self.n_jobs)
        return raw

    def _stages(self, table: Table, raw: Doubles) -> Iterator[Doubles]:
        start = raw.copy()
        for n_done, (first, end) in enumerate(pairwise([0, *self.round_ends]), 1):
            add_trees(self._trees.between(first, end), table, raw, self.n_jobs)
            if n_done < self.n_averaged_rounds:
                yield start + (raw - start) * (self.n_averaged_rounds / n_done)
            else:
                yield raw.copy()

    def _predictions(self, raw: Doubles) -> NDArray[Any]:
        if self.classes is None:
            return _squeeze(LINKS[self.link](raw))
        if raw.size == 1:  # Comparing arrays would take as long as predicting the row.
            label = int(raw.item() > self.raw_threshold)
            return self.classes[label : label + 1].copy()
        if self.is_multilabel:
            return (raw > 0).astype(np.int64)
        if self.threshold is None:
            labels: NDArray[Any] = self.classes.take(raw.argmax(axis=1))
            return labels
        lead = raw[:, 0] if raw.shape[1] == 1 else raw[:, 1] - raw[:, 0]
        return self.classes.take(lead > self.raw_threshold)


def _squeeze(values: Doubles) -> Doubles:
    return values.ravel() if values.shape[1] == 1 else values
