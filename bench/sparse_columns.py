"""The `sparse` suite, on TF-IDF of generated documents, and the `forests` suite."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from contenders import EXACT, LIGHTGBM, train_gbdt
from protocol import Case, Contender, Fitted, Settings, Split
from toolkit import ScoredSplit, generate

N_ROWS, TEST_ROWS, N_TERMS, LENGTH = 5_000, 2_000, 50_000, 40


def tf_idf() -> list[Split]:
    """Words with Zipf frequencies, and their pairs. A fifth of the words add to the target."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    rng = np.random.default_rng(0)
    frequency = 1 / np.arange(3, N_TERMS + 3)
    drawn = rng.choice(N_TERMS, (N_ROWS + TEST_ROWS, LENGTH), p=frequency / frequency.sum())
    effect = rng.normal(size=N_TERMS) * (rng.random(N_TERMS) < 0.2)
    texts = [" ".join(f"w{word}" for word in row) for row in drawn]
    y = effect[drawn].sum(axis=1) / np.sqrt(LENGTH)
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), max_features=N_TERMS)
    X = vectorizer.fit_transform(texts[:N_ROWS])
    return [Split(X, y[:N_ROWS], vectorizer.transform(texts[N_ROWS:]), y[N_ROWS:])]


def brier(y: np.ndarray, shares: np.ndarray) -> float:
    """Log loss would mostly measure how a forest's shares of exactly 0 are clipped."""
    return float(np.mean((shares[:, 1] - y) ** 2))


def tf_idf_classes() -> list[Split]:
    (split,) = tf_idf()
    y, y_test = ((y > split.y.mean()).astype(int) for y in (split.y, split.y_test))
    return [ScoredSplit(split.X, y, split.X_test, y_test, n_classes=2, score=brier)]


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


def cases() -> Iterator[Case]:
    yield Case("sparse/boosting", tf_idf, (EXACT,), LIGHTGBM)
    ours = (Contender("gbdt forest", "gbdt", fit_our_forest),)
    peers = (Contender("scikit-learn forest", "sklearn", fit_their_forest),)
    for name, load, n_trees in [
        ("numbers", partial(generate, "normal", None), 30),
        ("classes", partial(generate, "labels", brier), 30),
        ("text-numbers", tf_idf, 10),
        ("text-classes", tf_idf_classes, 100),
    ]:
        yield Case(f"forests/{name}", load, ours, peers, Settings(trees=n_trees))
