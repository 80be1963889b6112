"""The `sparse` and `growth` suites: TF-IDF text, and shapes whose small leaves could be slow."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import defaults
import raw
from contenders import EXACT, LIGHTGBM, train_gbdt
from protocol import Case, Contender, Fitted, Settings, Split
from text import documents

N_ROWS, N_TERMS = 5_000, 50_000
Load = Callable[[], list[Split]]


def tf_idf(load: Load) -> list[Split]:
    """Words and word pairs of the column with the longest texts. The target is a number."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    split = load()[0]
    name = max(split.X, key=lambda name: split.X[name].astype(str).str.len().mean())
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), max_features=N_TERMS)
    X = vectorizer.fit_transform(split.X[name][:N_ROWS].fillna(""))
    X_test = vectorizer.transform(split.X_test[name].fillna(""))
    return [Split(X, split.y[:N_ROWS] * 1.0, X_test, split.y_test * 1.0)]


def above_the_mean(load: Load) -> list[Split]:
    split = load()[0]
    y, y_test = ((y > split.y.mean()).astype(int) for y in (split.y, split.y_test))
    return [replace(split, y=y, y_test=y_test, n_classes=2)]


def many_levels(n_rows: int) -> list[Split]:
    """Three numbers, and a category with a level for every four rows."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(n_rows, 3)), rng.integers(n_rows // 4, size=n_rows)]
    y = X[:, 0] + rng.normal(size=n_rows)
    return [Split(X, y, X[:1000], y[:1000], categorical=(3,))]


def mostly_zeros(n_rows: int, width: int = 50) -> list[Split]:
    """Fifty columns that are a tenth full, then empty ones up to ``width``."""
    from scipy import sparse

    rng = np.random.default_rng(0)
    X = sparse.csr_matrix(rng.normal(size=(n_rows, 50)) * (rng.random((n_rows, 50)) < 0.1))
    y = X @ rng.normal(size=50) + rng.normal(size=n_rows)
    X.resize(n_rows, width)
    return [Split(X, y, X[:1000], y[:1000])]


def fit_our_forest(split: Split, settings: Settings) -> Fitted:
    return train_gbdt(split, settings, ensemble="forest", n_estimators=settings.trees)


def fit_their_forest(split: Split, settings: Settings) -> Fitted:
    """Draws the same share of columns as gbdt does by default."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    kind = RandomForestClassifier if split.n_classes else RandomForestRegressor
    share = "sqrt" if split.n_classes else 0.5
    model = kind(settings.trees, max_features=share, n_jobs=settings.threads, random_state=0)
    model.fit(split.X, split.y)
    return Fitted(model.predict_proba if split.n_classes else model.predict)


OUR_FOREST = (Contender("gbdt forest", "gbdt", fit_our_forest),)
THEIR_FOREST = (Contender("scikit-learn forest", "sklearn", fit_their_forest),)


def texts(folder: Path | None) -> dict[str, Load]:
    """The folder's tables of kind `text`, or else generated documents."""
    tables = [case for case in raw.cases(folder) if "/text/" in case.name] if folder else []
    found = {case.name.rpartition("/")[2]: case.load for case in tables}
    return found or {"generated": partial(documents, N_ROWS, 40)}


def cases(folder: Path | None) -> Iterator[Case]:
    ours, theirs = OUR_FOREST, THEIR_FOREST
    for source, load in texts(folder).items():
        name, numbers = f"sparse/{source}", partial(tf_idf, load)
        case = partial(Case, folder=folder)
        yield case(f"{name}/boosting", numbers, (EXACT,), LIGHTGBM)
        yield case(f"{name}/forest", numbers, ours, theirs, Settings(trees=10))
        yield case(f"{name}/forest-classes", partial(above_the_mean, numbers), ours, theirs)
    for name, make in [("levels", many_levels), ("sparse", mostly_zeros)]:
        for n_rows in (50_000, 400_000):
            data = partial(make, n_rows)
            yield Case(f"growth/{name}-{n_rows // 1000}k", data, ours, (), Settings(trees=2))
    for name, width in [("no", 50), ("2m", 2**21)]:
        data = partial(mostly_zeros, 1000, width)
        yield Case(f"growth/{name}-empty-columns", data, (defaults.OURS,), (), memory=True)
