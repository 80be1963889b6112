"""What a practised user writes for a raw table: some preparation, then early-stopped LightGBM."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from protocol import Contender, Fitted, Settings, Split
from real import text_columns

CALENDAR = ("hour", "dayofweek", "month", "dayofyear")
DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"


def parse_dates(column: pd.Series, dayfirst: bool | None = None) -> pd.Series:
    """Unless told, take the order of day and month that reads more of the values."""
    dayfirst = _is_day_first(column) if dayfirst is None else dayfirst
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on the order that fails.
        return pd.to_datetime(column, dayfirst=dayfirst, errors="coerce", utc=True)


def _is_day_first(column: pd.Series) -> bool:
    values = column.dropna().drop_duplicates()
    if values.iloc[0][:4].isdigit():
        return False
    return parse_dates(values, True).count() >= parse_dates(values, False).count()


class Preparation:
    """Numbers, dates with their calendar, category codes, and TF-IDF for free text."""

    def __init__(self, X: pd.DataFrame) -> None:
        self.numbers = [name for name in X if name not in text_columns(X)]
        self.dates: dict[str, bool] = {}  # Whether the day comes first.
        self.levels: dict[str, pd.Index] = {}
        self.vectorizers: dict[str, Any] = {}
        for name in text_columns(X):
            values = X[name].dropna().astype(str)
            distinct = values.drop_duplicates()
            if pd.to_numeric(distinct, errors="coerce").notna().mean() > 0.95:
                self.numbers.append(name)
            elif distinct.str.match(DATE).mean() > 0.95:
                self.dates[name] = _is_day_first(distinct)
            elif len(distinct) > 0.3 * len(values) and values.str.count(r"\S+").mean() >= 3:
                self.vectorizers[name] = _tf_idf()
            else:
                self.levels[name] = pd.Index(distinct)

    def matrix(self, X: pd.DataFrame, *, learn: bool = False) -> Any:
        """Category codes come first. With `learn`, the vectorizers are fitted on the way."""
        from scipy import sparse

        columns = [levels.get_indexer(X[name].astype(str)) for name, levels in self.levels.items()]
        columns += [pd.to_numeric(X[name], errors="coerce") for name in self.numbers]
        for name, dayfirst in self.dates.items():
            when = parse_dates(X[name], dayfirst)
            columns.append((when - pd.Timestamp(0, tz="UTC")).dt.total_seconds())
            columns += [getattr(when.dt, part) for part in CALENDAR]
        dense = np.array(columns, dtype=float).reshape(len(columns), len(X)).T
        codes = dense[:, : len(self.levels)]
        codes[codes < 0] = np.nan
        words = [
            (vectorizer.fit_transform if learn else vectorizer.transform)(X[name].fillna(""))
            for name, vectorizer in self.vectorizers.items()
        ]
        return sparse.hstack([sparse.csr_matrix(dense), *words], "csr") if words else dense


def _tf_idf() -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(ngram_range=(1, 2), min_df=3, max_features=20_000, sublinear_tf=True)


def fit_expert(split: Split, settings: Settings) -> Fitted:
    import lightgbm

    preparation = Preparation(split.X)
    X = preparation.matrix(split.X, learn=True)
    held, kept = np.split(
        np.random.RandomState(0).permutation(len(split.y)), [X.shape[0] * 3 // 20]
    )
    parameters = {
        "objective": split.by_task("regression", "binary", "multiclass"),
        "num_class": split.by_task(1, 1, split.n_classes),
        "learning_rate": 0.05,
        "num_leaves": 50,
        "bagging_fraction": 0.75,
        "bagging_freq": 1,
        "feature_fraction": 0.7,
        "early_stopping_round": 50,
        "num_threads": settings.threads,
        "verbosity": -1,
    }
    categories = list(range(len(preparation.levels)))
    data = lightgbm.Dataset(X[kept], split.y[kept], categorical_feature=categories)
    validation = data.create_valid(X[held], split.y[held])
    booster = lightgbm.train(parameters, data, 5_000, valid_sets=[validation])
    return Fitted(
        lambda rows: booster.predict(preparation.matrix(rows), num_threads=settings.threads),
        model=(preparation, booster),
    )


EXPERT = Contender("expert", "lightgbm", fit_expert)
