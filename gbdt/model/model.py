"""The fitted model, as users hold it."""

import os
from collections.abc import Sequence
from typing import Any

from gbdt.export.to_onnx import to_onnx
from gbdt.export.to_sql import to_sql
from gbdt.export.to_treelite import to_treelite
from gbdt.review.reviewed import Reviewed
from gbdt.runtime.files import File


class Model(Reviewed):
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
    threshold : for two classes, the probability from which `predict` gives the second. Settable.
    needs_offset : whether the model was fitted with ``offset``, and so must predict with one.
    parameters : the training parameters.
    history : each metric by round, including the rounds that early stopping discarded.
    validation : the ``"scheme"`` of the fit's validation, its ``"ending"`` and more, in words.
    margins : what calibrates `predict_interval`; empty if the model has no intervals.
    survival : what `predict_survival` needs: Cox's baseline hazard, the AFT scale, or None.
    leaf_errors : in an additive model, each leaf's standard error, for `terms`; or else empty.
    metadata : anything else that JSON can hold and that should be saved with the model.
    timings : seconds spent in each phase of the fit that made this model. Not saved.
    n_jobs : threads for prediction. None is every usable CPU.
    """

    def save(self, path: File) -> None:
        """Write the model as JSON for `gbdt.load`, to a path or an open binary file.

        If this fails, an earlier file at the path stays intact.
        """
        from gbdt.model.file import save  # That module builds models, so it imports this one.

        save(self, path)

    def to_onnx(self, path: str | os.PathLike[str], *, inputs: str = "encoded") -> None:
        """Write an ONNX file with the outputs ``prediction``, any ``probabilities``, and ``raw``.

        With ``inputs="columns"``, it takes each column that it uses under its name: numbers and
        times (in seconds) as float64, and levels as strings. With ``"encoded"``, it takes
        `encode`'s matrix as ``X``. Either also takes ``offset`` if the model needs one.
        """
        to_onnx(self, path, inputs)

    def to_sql(
        self,
        table: str | Sequence[str],
        *,
        dialect: str = "duckdb",
        keep: Sequence[str] = (),
        offset: str | Sequence[str] = "offset",
    ) -> str:
        """A query that scores the rows of ``table``, which has the columns of the training table.

        It gives the ``keep`` columns, ``prediction``, ``raw`` and each class's probability. They
        are NULL for a row that it cannot read as `predict` does. ``table`` is a name, with dots
        after any schema, or a list of such parts. ``dialect`` is ``"duckdb"``, ``"postgres"``,
        ``"sqlite"`` or another of SQLGlot's. If the model needs an offset, ``offset`` names its
        column, or one for each output.
        """
        return to_sql(self, table, dialect, keep, offset)

    def to_treelite(self, *, raw: bool = False, encoded: bool = False) -> Any:
        """A ``treelite.Model`` that takes `encode`'s matrix. ``raw`` leaves out link and offset.

        treelite checks no input, so a model with derived columns or renumbered levels needs
        ``encoded=True``: your word that it will be given `encode`'s matrix, and not ``X``.
        """
        return to_treelite(self, raw, encoded)

    def __reduce__(self) -> tuple[Any, ...]:
        from gbdt.model.file import to_document, unpickle

        return unpickle, (to_document(self), self.n_jobs, self.timings)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        from gbdt.model.migrations import from_version_1_pickle

        vars(self).update(vars(from_version_1_pickle(attributes)))
