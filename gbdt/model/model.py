"""The fitted model: a schema, trees and a link."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from gbdt.data.roles import split_roles
from gbdt.data.schema import Schema
from gbdt.data.sources import is_streamed, open_once
from gbdt.data.streaming import stream_table
from gbdt.data.table import Doubles, Table, as_matrix
from gbdt.data.targets import read_numbers
from gbdt.inference.shap import Explainer
from gbdt.model.checks import check_trees, freeze, round_ends
from gbdt.model.explain import against_background, by_input, explain, make_explainer
from gbdt.model.explanation import make_explanation
from gbdt.model.intervals import check_margins, interval
from gbdt.model.links import LINKS, class_count, probabilities
from gbdt.model.mixing import stand_in_rows
from gbdt.model.predict import add_trees, prepare, run_in_chunks
from gbdt.model.streams import File
from gbdt.model.summary import Summary, summarise
from gbdt.model.survival import SurvivalCurve, read_times
from gbdt.model.tree_table import tree_table
from gbdt.model.trees import Trees

if TYPE_CHECKING:
    from gbdt.validation.permutation import PermutationImportance


class Model:
    """A fitted tree ensemble, as returned by `gbdt.train` and `gbdt.load`.

    A row's raw prediction is the baseline, plus its offset, plus each tree in order, summed in
    float64. It does not depend on the other rows or on the thread count, and any number of
    threads may predict with one model. Results with one output per row are vectors.

    Attributes
    ----------
    schema : the input columns' names, kinds and levels.
    trees : the trees as plain, read-only arrays.
    round_ends : for each round, how many trees there are up to its end.
    n_averaged_rounds : how many of the first rounds form a forest, whose stages are averages.
    baseline : ``(n_outputs,)``, the raw prediction before any tree.
    link : the name of the function from raw predictions to the target's scale.
    classes : the labels in the order of `predict_proba`, or None if this is no classifier.
        For a multi-label target, the positions of its columns.
    needs_offset : whether the model was fitted with ``offset``, and so must predict with one.
    parameters : the training parameters.
    history : each metric by round, including the rounds that early stopping discarded.
    validation : the ``"scheme"`` by which the fit was validated, and its ``"ending"``, in words.
    margins : what calibrates `predict_interval`; empty if the model has no intervals.
    survival : what `predict_survival` needs: Cox's baseline hazard, the AFT scale, or None.
    metadata : anything else that JSON can hold and that should be saved with the model.
    timings : seconds spent in each phase of the fit that made this model. Not saved.
    n_jobs : threads for prediction. None is every usable CPU.
    """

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
        needs_offset: bool = False,
        parameters: dict[str, Any],
        history: dict[str, list[float]],
        validation: dict[str, str] | None = None,
        margins: list[list[float]] | None = None,
        survival: SurvivalCurve | None = None,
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
        self.metadata = {} if metadata is None else metadata
        self.n_jobs = n_jobs
        self.timings: dict[str, float] = {}
        self._check()
        freeze(self.baseline, self.round_ends)
        self._predictor = prepare(trees, schema)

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
        """The trees in the last round. Only a continued model can have rounds of other sizes."""
        return int(np.diff(self.round_ends, prepend=0)[-1]) if self.n_rounds else self.n_outputs

    @property
    def n_outputs(self) -> int:
        return len(self.baseline)

    @property
    def is_multilabel(self) -> bool:
        """Whether a row may have several of the `classes`, so that `predict` flags each."""
        return self.classes is not None and self.link == "logistic" and self.n_outputs > 1

    def predict(self, X: Any, *, offset: Any = None) -> NDArray[Any]:
        """Values on the target's scale, or each row's most probable class label."""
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

    def shap_values(self, X: Any, *, offset: Any = None, background: Any = None) -> Doubles:
        """Each column's part in each raw prediction: ``(n_rows, n_columns)``, then any outputs.

        These are exact path-dependent TreeSHAP values. A row's add up to its `predict_raw` less
        `expected_value` and its offset. They do not depend on the offset, so it may be left out.

        Given ``background``, a table like ``X``, they are interventional: unknown columns take
        its values, and its mean raw prediction takes the place of `expected_value`.

        A model with pair columns always has a background, by default a synthetic one. With a
        linear score of three or more columns, its values are estimates that still add up.
        """
        return self._shap_values(self._table(X, offset), background)[0]

    def explain(self, X: Any, *, offset: Any = None, background: Any = None) -> Any:
        """`shap_values` as a ``shap.Explanation``, with names, levels and dates for its plots.

        A row's base value includes its offset, so that its values lead to its `predict_raw`.
        """
        X = open_once(X, self.schema.names or ())  # A query may order its rows anew at each run.
        table, start = self._start(X, offset)
        values, expected = self._shap_values(table, background)
        return make_explanation(self, X, table, values, start - self.baseline + expected)

    def shap_interaction_values(self, X: Any, *, offset: Any = None) -> Doubles:
        """`shap_values` divided among pairs: ``(n_rows, n_columns, n_columns)``, then any outputs.

        A pair's two cells hold half of its interaction each, and the diagonal holds the rest.
        """
        return explain(self, self._explainer, self._table(X, offset), pairs=True)

    @property
    def expected_value(self) -> float | Doubles:
        """Where `shap_values` start: the baseline plus each tree's mean over its training rows."""
        expected = self.baseline + self._explainer.means
        return expected if self.n_outputs > 1 else float(expected[0])

    def feature_importances(self, kind: Literal["gain", "split"] = "gain") -> Doubles:
        """Each input column's share of the total gain, or of the number of splits.

        The shares add up to 1, or are all 0 if the model has no split.
        """
        if kind not in ("gain", "split"):
            raise ValueError(f"kind must be 'gain' or 'split', but it is {kind!r}.")
        totals = by_input(self, kind)
        shares: Doubles = totals / (totals.sum() or 1.0)
        return shares

    def permutation_importance(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        group: Any = None,
        eval_metric: Any = None,
        n_repeats: int = 5,
        random_state: Any = 0,
    ) -> "PermutationImportance":
        """How much worse ``eval_metric`` gets on held-out rows as each input column is shuffled.

        The metric is a name or a function, as in `gbdt.train`, and has the same default.
        """
        from gbdt.validation.permutation import permutation_importance

        data = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset, "group": group}
        return permutation_importance(self, data, eval_metric, n_repeats, random_state)

    def summary(self) -> Summary:
        """What was read and learned: each column's kind, reading and importance, and the fit."""
        return summarise(self)

    def tree_table(self) -> dict[str, NDArray[Any]]:
        """The trees as equal-length columns, one row per node, ready for ``pandas.DataFrame``.

        A split sends a row to the node ``yes`` if its ``feature`` is at most ``threshold`` or is
        among ``levels``, to ``missing`` if it has none, and otherwise to ``no``. A leaf adds its
        ``value`` to its ``output``; a vector leaf has a ``value (name)`` for each output instead.
        """
        return tree_table(self)

    def save(self, path: File) -> None:
        """Write the model as JSON for `gbdt.load`, to a path or an open binary file.

        If this fails, an earlier file at the path stays intact.
        """
        from gbdt.model.file import save  # That module builds models, so it imports this one.

        save(self, path)

    def encode(self, X: Any) -> Doubles:
        """``X`` as the float64 matrix that the trees see, and that exported models take.

        Columns are in the order of training, followed by those of ``schema.derived``. A level is
        its position in ``schema.levels``, a time is in seconds, and a missing value or a level
        that the model does not know is NaN.
        """
        return as_matrix(self.schema.encode(X))

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX file that takes `encode`'s matrix as ``X``, and ``offset`` if needed.

        Its outputs are ``prediction``, ``probabilities`` for a classifier, and ``raw``.
        """
        from gbdt.exchange.to_onnx import to_onnx

        to_onnx(self, path)

    def to_treelite(self, *, raw: bool = False, encoded: bool = False) -> Any:
        """A ``treelite.Model`` that takes `encode`'s matrix. ``raw`` leaves out link and offset.

        treelite checks no input, so a model with derived columns or renumbered levels needs
        ``encoded=True``: your word that it will be given `encode`'s matrix, and not ``X``.
        """
        from gbdt.exchange.to_treelite import to_treelite

        return to_treelite(self, raw, encoded)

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

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        from gbdt.model.file import to_document, unpickle

        return unpickle, (to_document(self), self.n_jobs, self.timings)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        from gbdt.model.migrations import from_version_1_pickle

        vars(self).update(vars(from_version_1_pickle(attributes)))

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
        check_margins(self.margins, self.n_outputs)
        check_trees(self._trees, self.schema, self.n_outputs)

    def _require_classes(self, alternative: str) -> None:
        if self.classes is None:
            raise ValueError(
                f"This model is not a classifier, so it has no probabilities. Use {alternative}."
            )

    @cached_property
    def _explainer(self) -> Explainer:
        return make_explainer(self)

    @cached_property
    def _stand_ins(self) -> Doubles:
        return stand_in_rows(self.schema, self._trees)

    def _shap_values(self, table: Table, background: Any) -> tuple[Doubles, Doubles]:
        """The values, and the raw prediction that they start from."""
        if background is None:
            values = explain(self, self._explainer, table, pairs=False)
            return values, self.baseline + self._explainer.means
        try:
            rows = self.schema.encode(background)
        except (TypeError, ValueError) as error:
            error.add_note("This is about background, which must be a table like X.")
            raise
        values, mean = against_background(self, table, rows)
        return values if self.n_outputs > 1 else values[..., 0], self.baseline + mean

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
            row = self._predictor.predict_row(X, self._baseline)
            if row is not None:
                return row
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
        even = 0.5 if self.link == "shares" else 0.0
        if raw.size == 1:  # Comparing arrays would take as long as predicting the row.
            label = int(raw.item() > even)
            return self.classes[label : label + 1].copy()
        if self.is_multilabel:
            return (raw > 0).astype(np.int64)
        return self.classes.take(raw[:, 0] > even if raw.shape[1] == 1 else raw.argmax(axis=1))


def _squeeze(values: Doubles) -> Doubles:
    return values.ravel() if values.shape[1] == 1 else values
