"""The methods by which a model explains itself."""

from functools import cached_property
from typing import Any, Literal

from numpy.typing import NDArray

from gbdt.explain.explanation import make_explanation
from gbdt.explain.mixing import stand_in_rows
from gbdt.explain.permutation import PermutationImportance, permutation_importance
from gbdt.explain.shap import Explainer
from gbdt.explain.summary import Summary, summarise
from gbdt.explain.terms import Term, read_terms
from gbdt.explain.tree_table import tree_table
from gbdt.explain.values import (
    Mixer,
    against_background,
    by_input,
    explain,
    make_explainer,
    make_mixer,
)
from gbdt.inference.ensemble import Ensemble
from gbdt.runtime.arrays import Doubles
from gbdt.table.sources import open_once
from gbdt.table.table import Table


class Explained(Ensemble):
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
    ) -> PermutationImportance:
        """How much worse ``eval_metric`` gets on held-out rows as each input column is shuffled.

        The metric is a name or a function, as in `gbdt.train`, and has the same default.
        """
        data = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset, "group": group}
        return permutation_importance(self, data, eval_metric, n_repeats, random_state)

    def summary(self) -> Summary:
        """What was read and learned: each column's kind, reading and importance, and the fit."""
        return summarise(self)

    def terms(self) -> list[Term]:
        """An additive model's curves and tables, the largest first.

        A row's `predict_raw` is the `baseline`, plus its offset, plus its cell's value in each
        term. Each term's mean over the training rows is 0.
        """
        return read_terms(self)

    def tree_table(self) -> dict[str, NDArray[Any]]:
        """The trees as equal-length columns, one row per node, ready for ``pandas.DataFrame``.

        A split sends a row to the node ``yes`` if its ``feature`` is at most ``threshold`` or is
        among ``levels``, to ``missing`` if it has none, and otherwise to ``no``. A leaf adds its
        ``value`` to its ``output``; a vector leaf has a ``value (name)`` for each output instead.
        """
        return tree_table(self)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @cached_property
    def _explainer(self) -> Explainer:
        return make_explainer(self)

    @cached_property
    def _mixer(self) -> Mixer:
        return make_mixer(self)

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
