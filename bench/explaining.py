"""SHAP values against a background, and permutation importance. Models are fitted off the clock."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import contenders
from protocol import Case, Contender, Fitted, Settings, Split
from serving import Timer, numbers

BACKGROUND_ROWS, REPEATS = 100, 5


def fit_gbdt(split: Split, settings: Settings) -> Any:
    return contenders.fit_gbdt(split, settings).predict.__self__  # type: ignore[attr-defined]


def fit_sklearn(split: Split, settings: Settings) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(
        max_iter=settings.trees,
        max_leaf_nodes=settings.leaves,
        l2_regularization=settings.l2,
        early_stopping=False,
    ).fit(split.X, split.y)


def fit_estimator(split: Split, settings: Settings) -> Any:
    import gbdt

    parameters = fit_gbdt(split, settings).parameters | {"n_jobs": settings.threads}
    return gbdt.GBDTClassifier(**parameters).fit(split.X, split.y)


def background_gbdt(split: Split, settings: Settings) -> Fitted:
    model = fit_gbdt(split, settings)
    return Fitted(partial(model.shap_values, background=split.X[:BACKGROUND_ROWS]))


def background_shap(split: Split, settings: Settings) -> Fitted:
    import shap

    explainer = shap.TreeExplainer(fit_sklearn(split, settings), split.X[:BACKGROUND_ROWS])
    return Fitted(partial(explainer.shap_values, check_additivity=False))


def default_gbdt(split: Split, settings: Settings, column_pairs: bool) -> Fitted:
    import gbdt

    model = gbdt.train(split.X, split.y, column_pairs=column_pairs, n_jobs=settings.threads)
    return Fitted(model.shap_values)


def permutation_gbdt(split: Split, settings: Settings) -> Fitted:
    model = fit_gbdt(split, settings)
    return Fitted(partial(model.permutation_importance, y=split.y_test, n_repeats=REPEATS))


def permutation_sklearn(split: Split, settings: Settings, fit: Any) -> Fitted:
    from sklearn.inspection import permutation_importance

    def log_loss(model: Any, X: np.ndarray, y: np.ndarray) -> float:
        """Without the input checks of scikit-learn's, which take longer than gbdt's predictions."""
        return float(np.log(model.predict_proba(X)[np.arange(len(y)), y]).mean())

    arguments = {"y": split.y_test.astype(int), "scoring": log_loss, "n_repeats": REPEATS}
    return Fitted(partial(permutation_importance, fit(split, settings), **arguments))


def cases() -> Iterator[Case]:
    ours = (Contender("gbdt background", "gbdt", background_gbdt),)
    peers: tuple[Contender, ...] = (Contender("shap background", "shap", background_shap),)
    for n_rows in (200, 2000):
        load, timer = partial(numbers, n_rows), Timer(scored=False)
        yield Case(f"explaining/background-{n_rows}", load, ours, peers, measure=timer)
    ours = (Contender("gbdt with pairs", "gbdt", partial(default_gbdt, column_pairs=True)),)
    peers = (Contender("gbdt without", "gbdt", partial(default_gbdt, column_pairs=False)),)
    yield Case("explaining/pairs", partial(numbers, 200), ours, peers, measure=Timer(scored=False))
    ours = (Contender("gbdt permutation", "gbdt", permutation_gbdt),)
    peers = tuple(
        Contender(f"sklearn on {name}", "sklearn", partial(permutation_sklearn, fit=fit))
        for name, fit in [("its own model", fit_sklearn), ("gbdt's model", fit_estimator)]
    )
    for n_rows in (2000, 20_000):
        load, timer = partial(numbers, n_rows), Timer(scored=False)
        yield Case(f"explaining/permutation-{n_rows}", load, ours, peers, measure=timer)
