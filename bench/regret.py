"""The `regret` suite: how much worse can the default be than what a user would otherwise fit?

Each table is changed in ways that should not matter, and tested on each future that it allows.
*Regret* is the default's test loss over the best of three references on the unchanged rows: 100
plain trees, early-stopped LightGBM, and the default on those rows shuffled. The worst case counts.
"""

import io
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from contenders import train_gbdt
from expert import fit_expert
from protocol import Settings
from real import text_columns
from regret_tables import Rows, futures, tables
from results import Record, Records, Result, matches

N_SINGLE_ROWS, N_SHOWN = 10, 15
UNHINTED = "no hint over the hint"
PERFECT = 0.02  # Of the mean's loss. Ratios to a reference below this would say nothing.


@dataclass(frozen=True)
class Outcome:
    """The test losses of one table on one future."""

    table: str
    future: str
    references: dict[str, float]
    mean: float  # The loss of the training rows' mean.
    losses: dict[str, float]  # The default's, by change.
    hinted: float | None  # The loss with the `group` or `time_column` that suits the future.
    warnings: list[str]  # Of the default on the table as it ships.

    @property
    def regrets(self) -> dict[str, float]:
        best = max(min(self.references.values()), PERFECT * self.mean)
        return {name: loss / best for name, loss in self.losses.items()}


@dataclass(frozen=True)
class Trial:
    """Fits the default to versions of the same training rows, and tests on the same test rows."""

    train: Rows
    test: Rows
    settings: Settings

    def fit(self, train: Rows, **parameters: Any) -> Any:
        overrides = {**self.settings.overrides, **parameters}
        return train_gbdt(train.split(self.test), replace(self.settings, overrides=overrides)).model

    def loss(self, raw: np.ndarray) -> float:
        if self.train.n_classes:
            raw = softmax(np.c_[np.zeros(len(raw)), raw] if raw.ndim == 1 else raw, axis=1)
        return self.train.split(self.test).loss(raw)

    def after(self, train: Rows, X_test: pd.DataFrame | None = None, **parameters: Any) -> float:
        X_test = self.test.X if X_test is None else X_test
        return self.loss(self.fit(train, **parameters).predict_raw(X_test))


def other_orders(trial: Trial, rng: np.random.Generator) -> Iterator[tuple[str, float]]:
    train = trial.train
    column = train.X.iloc[:, rng.integers(train.X.shape[1])]
    keys = {"entity": train.entity, "time": train.time, "target": train.y}
    for name, key in (keys | {"an input": pd.factorize(column, sort=True)[0]}).items():
        if key is not None:
            yield f"sorted by {name}", trial.after(train.take(np.argsort(key, kind="stable")))


def other_columns(trial: Trial, rng: np.random.Generator) -> Iterator[tuple[str, float]]:
    train, tables = trial.train, (trial.train.X, trial.test.X)
    X, X_test = (
        each.assign(noise=rng.normal(size=len(each)), tag=rng.choice([*"abcdefgh"], len(each)))
        for each in tables
    )
    yield "useless columns", trial.after(replace(train, X=X), X_test)
    X, X_test = (each.iloc[:, ::-1].add_prefix("the ") for each in tables)
    yield "columns renamed and reversed", trial.after(replace(train, X=X), X_test)


def other_values(trial: Trial) -> Iterator[tuple[str, float]]:
    train, n_rows = trial.train, len(trial.train.y)
    grown = train.take(np.r_[:n_rows, 0, n_rows // 2, n_rows - 1])
    for name in text_columns(train.X):
        if not pd.api.types.is_datetime64_any_dtype(train.X[name]):
            grown.X.loc[n_rows, name] = "other"
    if train.n_classes:
        grown.y[n_rows:] = train.n_classes
    yield "one more level and class", trial.after(grown)
    if not train.n_classes:
        model = trial.fit(replace(train, y=1e6 + 1e3 * train.y))
        yield "target rescaled", trial.loss((model.predict(trial.test.X) - 1e6) / 1e3)


def other_requests(trial: Trial, model: Any) -> Iterator[tuple[str, float]]:
    """Whatever a request moves the predictions by, and should not, is added to them."""
    X, seen = trial.test.X, trial.train.X.select_dtypes("number").dropna(axis=1, how="all")
    seen = seen.drop(columns=trial.train.entity_column, errors="ignore")  # A new id is no near one.
    raw, at_edge, outside = model.predict_raw(X), X.copy(), X.copy()
    for k, (name, values) in enumerate(seen.items()):
        step = 1 if (values.dropna() % 1 == 0).all() else values.std() / 1000
        for side, (edge, beyond) in enumerate([(values.min(), -step), (values.max(), step)]):
            is_moved = np.arange(len(X)) % (2 * seen.shape[1]) == 2 * k + side
            at_edge[name] = at_edge[name].mask(is_moved, edge)
            outside[name] = outside[name].mask(is_moved, edge + beyond)
    moved = model.predict_raw(outside) - model.predict_raw(at_edge)
    yield "just outside the range", trial.loss(raw + moved)
    try:
        for row in range(N_SINGLE_ROWS):
            text = trial.test.X.iloc[[row]].to_csv(index=False)
            raw[row] = model.predict_raw(pd.read_csv(io.StringIO(text)))[0]
        yield "one-row CSV files", trial.loss(raw)
    except ValueError:
        yield "one-row CSV files", np.inf


def with_hint(trial: Trial, future: str) -> float | None:
    """For new entities, the better of keeping their column as an input and leaving it out."""
    train = trial.train
    if future == "later rows":
        return trial.after(train, time_column=train.time_column)
    if future == "new entities":
        groups = [train.entity, *filter(None, [train.entity_column])]
        return min(trial.after(train, group=group) for group in groups)
    return None


def measure(name: str, future: str, trial: Trial, rng: np.random.Generator) -> Outcome:
    train, split = trial.train, trial.train.split(trial.test)
    with warnings.catch_warnings(record=True, action="always") as said:
        model = trial.fit(train)
    with warnings.catch_warnings(action="ignore"):
        numbers = [_dates_as_numbers(rows.X) for rows in (train, trial.test)]
        lightgbm = fit_expert(replace(split, X=numbers[0]), trial.settings)
        plain = replace(trial, settings=replace(trial.settings, overrides={}))
        references = {
            "plain": plain.after(train, n_estimators=100),
            "lightgbm": split.loss(lightgbm.predict(numbers[1])),
            "shuffled": trial.after(train.take(rng.permutation(len(train.y)))),
        }
        losses = {
            "as shipped": trial.loss(model.predict_raw(split.X_test)),
            "another seed": trial.after(train, random_state=1),
            **dict(other_orders(trial, rng)),
            **dict(other_columns(trial, rng)),
            **dict(other_values(trial)),
            **dict(other_requests(trial, model)),
        }
        # With a quarter more rows than this, the default must be no worse.
        fewer = trial.after(train.take(np.flatnonzero(rng.random(len(train.y)) < 0.8)))
        hinted = with_hint(trial, future)
    losses["more rows"] = losses["as shipped"] * max(1, min(references.values()) / fewer)
    mean = np.bincount(train.y) / len(train.y) if train.n_classes else train.y.mean()
    constant = split.loss(np.repeat([mean], len(split.y_test), axis=0))
    return Outcome(
        name, future, references, constant, losses, hinted, [str(w.message) for w in said]
    )


def _dates_as_numbers(X: pd.DataFrame) -> pd.DataFrame:
    return X.astype(dict.fromkeys(X.select_dtypes("datetime"), "int64"))


def run(patterns: list[str], settings: Settings, seed: int = 0) -> Iterator[Outcome]:
    """``patterns`` match `regret`, `regret/KIND` or `regret/KIND/NAME`."""
    for name, load in tables().items():
        if any(matches(f"regret/{name}", pattern) for pattern in patterns):
            rng = np.random.default_rng([seed, *name.encode()])
            for future, train, test in list(futures(load(rng), rng)):
                yield measure(name, future, Trial(train, test, settings), rng)


def record(name: str, settings: Settings, seed: int) -> Record:
    """A result for each future, whose figures are the regrets. Prints the worst of them."""
    results = []
    for outcome in run([name], settings, seed):
        regrets, loss = outcome.regrets, outcome.losses["as shipped"]
        worst = max(regrets, key=regrets.__getitem__)
        print(
            f"{outcome.table:28}{outcome.future:14}as shipped {regrets['as shipped']:6.3f}  "
            f"worst {regrets[worst]:6.3f} {worst}{' (warned)' * bool(outcome.warnings)}",
            flush=True,
        )
        unhinted = {UNHINTED: loss / outcome.hinted} if outcome.hinted else {}
        results.append(Result(outcome.future, True, [], loss, regrets | unhinted))
    return Record(results)


def as_frame(records: Records) -> pd.DataFrame:
    rows = [
        (name, result.contender, change, regret)
        for name, record in records.items()
        if matches(name, "regret")
        for result in record.results
        for change, regret in result.figures.items()
    ]
    return pd.DataFrame(rows, columns=["table", "future", "change", "regret"])


def describe(regrets: pd.Series) -> Mapping[str, float]:
    high = regrets.quantile(0.95, interpolation="higher")
    return {"Median": regrets.median(), "95th percentile": high, "Worst": regrets.max()}


def by_future(records: Records) -> dict[str, Mapping[str, float]]:
    """The regrets on each future and on all, and then what a hint would have gained."""
    frame = as_frame(records)
    hints, changes = frame[frame.change == UNHINTED], frame[frame.change != UNHINTED]
    parts = [*changes.groupby("future", sort=False), ("all", changes)]
    parts += [(f"{future}, {UNHINTED}", part) for future, part in hints.groupby("future")]
    return {name: describe(part.regret) for name, part in parts}


def print_summary(records: Records) -> None:
    frame = as_frame(records)
    if frame.empty:
        return
    changes = frame[frame.change != UNHINTED]
    by_change = {name: describe(part.regret) for name, part in changes.groupby("change")}
    print("\nregret", pd.DataFrame(by_change | by_future(records)).T.round(3), sep="\n")
    worst = changes.sort_values("regret", ascending=False).drop_duplicates(["table", "future"])
    print("\nThe worst change of the worst cases")
    print(worst.head(N_SHOWN).round(3).to_string(index=False))
