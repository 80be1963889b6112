"""The tables of the `regret` suite, and the futures on which each can be tested."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from dependent import as_text, independent_rows, observe, wander
from protocol import Split
from real import Table

MOST_ROWS = 6_000  # Of a real table, so that the suite's thousands of fits end within an hour.
TEST_SHARE = 0.25


@dataclass(frozen=True)
class Rows:
    """A table in the order that it ships in. `entity` and `time` have a number for each row."""

    X: pd.DataFrame
    y: np.ndarray
    n_classes: int = 0
    entity: np.ndarray | None = None
    time: np.ndarray | None = None
    entity_column: str = ""  # Where the table has them.
    time_column: str = ""

    def take(self, rows: np.ndarray) -> "Rows":
        entity, time = (None if key is None else key[rows] for key in (self.entity, self.time))
        X = self.X.iloc[rows].reset_index(drop=True)
        return replace(self, X=X, y=self.y[rows], entity=entity, time=time)

    def split(self, test: "Rows") -> Split:
        return Split(self.X, self.y, test.X, test.y, self.n_classes)


def futures(table: Rows, rng: np.random.Generator) -> Iterator[tuple[str, Rows, Rows]]:
    """Yield the name, the training rows and the test rows of each future that the table allows."""
    is_tested = {"random rows": rng.random(len(table.y)) < TEST_SHARE}
    if table.time is not None:
        start = np.quantile(table.time, 1 - TEST_SHARE, method="higher")
        is_tested["later rows"] = table.time >= start
    if table.entity is not None:
        is_new = rng.permutation(table.entity.max() + 1) % round(1 / TEST_SHARE) == 0
        is_tested["new entities"] = is_new[table.entity]
    for name, is_test in is_tested.items():
        is_learnable = np.isin(table.y, table.y[~is_test]) | (table.n_classes == 0)
        train, test = (table.take(np.flatnonzero(r)) for r in (~is_test, is_test & is_learnable))
        yield name, *_with_present_classes(train, test)


def _with_present_classes(train: Rows, test: Rows) -> tuple[Rows, ...]:
    if not train.n_classes:
        return train, test
    present = np.unique(train.y)
    return tuple(
        replace(rows, y=present.searchsorted(rows.y), n_classes=len(present))
        for rows in (train, test)
    )


def real(source: Table, entity: str, time: str, rng: np.random.Generator) -> Rows:
    """A long table keeps some of its entities whole, or else some of its rows."""
    X, y, n_classes = source.load()
    entities = pd.factorize(X[entity], sort=True, use_na_sentinel=False)[0] if entity else None
    times = pd.factorize(X[time], sort=True)[0] if time else None
    unit = np.arange(len(y)) if entities is None else entities
    is_kept = rng.permutation(unit.max() + 1) < (unit.max() + 1) * MOST_ROWS / len(y)
    return Rows(X, y, n_classes, entities, times, entity, time).take(np.flatnonzero(is_kept[unit]))


def people(rng: np.random.Generator, *, with_id: bool) -> Rows:
    """Five monthly rows for each of 800 people, whose traits and label never change."""
    traits, signal = independent_rows(800, rng)
    person, month = np.divmod(np.arange(4_000), 5)
    X = traits.iloc[person].assign(month=month, usage=rng.normal(size=4_000))
    X = X.assign(person=as_text(person)) if with_id else X
    return Rows(
        X,
        observe(2 * signal - 1, rng, labels=True)[person],
        2,
        person,
        month,
        "person" * with_id,
        "month",
    )


def drift(rng: np.random.Generator) -> Rows:
    """One column matters. Six others drift, as the noise does, and so give away a row's period."""
    step, x = np.arange(3_200), rng.normal(size=3_200)
    X = pd.DataFrame(wander(rng, 0.98, 3_200, 6)).add_prefix("slow").assign(x=x, step=step)
    return Rows(
        X,
        x + wander(rng, 0.97, 3_200) + 0.3 * rng.normal(size=3_200),
        time=step,
        time_column="step",
    )


def stores(rng: np.random.Generator) -> Rows:
    """The daily sales of 40 stores, store by store."""
    store, day = np.divmod(np.arange(4_800), 120)
    date, promo = pd.Timestamp("2023-01-01") + pd.to_timedelta(day, "D"), rng.random(4_800) < 0.5
    y = 2 * rng.normal(size=40)[store] + promo + 0.7 * (date.day_of_week > 4)
    X = pd.DataFrame({"store": as_text(store), "date": date, "promo": promo})
    return Rows(X, y + 0.5 * rng.normal(size=4_800), 0, store, day, "store", "date")


def fraud(rng: np.random.Generator) -> Rows:
    """Two rows in a hundred are fraud. They come first, and each class is in order of time."""
    y, when = (np.arange(12_000) < 240) * 1, rng.integers(16 * 10**8, 17 * 10**8, 12_000)
    X = pd.DataFrame(rng.normal(size=(12_000, 5)) + np.outer(y, [1, 0.8, -0.8, 0, 0]))
    X = X.add_prefix("x").assign(when=pd.to_datetime(when, unit="s"))
    return Rows(X, y, 2, time=when, time_column="when").take(np.lexsort([when, -y]))


def products(rng: np.random.Generator) -> Rows:
    """Order lines whose target is all but fixed by the product."""
    product = rng.integers(150, size=4_000)
    brand, price = rng.integers(8, size=150)[product], rng.normal(size=150)[product]
    X = pd.DataFrame({"sku": as_text(product), "brand": as_text(brand), "n": rng.random(4_000)})
    return Rows(X, price + 0.1 * rng.normal(size=4_000), entity=product, entity_column="sku")


def ratio(rng: np.random.Generator) -> Rows:
    """Debt over income, where some incomes are near 0."""
    X = pd.DataFrame(rng.uniform(0.01, 100, (4_000, 5)), columns=["debt", "income", *"abc"])
    return Rows(X, (X.debt / X.income).clip(upper=3).to_numpy() + 0.1 * rng.normal(size=4_000))


def tables() -> dict[str, Callable[[np.random.Generator], Rows]]:
    """Each table's loader, under the name `KIND/NAME`."""
    found = {}
    with Path(__file__).with_name("regret.csv").open(encoding="utf-8") as file:
        for line in csv.DictReader(file):
            kind, entity, time = map(line.pop, ("kind", "entity", "time"))
            found[f"{kind}/{line['name']}"] = partial(real, Table(**line), entity, time)
    found["generated/people"] = partial(people, with_id=False)
    found["generated/people_with_id"] = partial(people, with_id=True)
    generators = (drift, stores, fraud, products, ratio)
    return found | {f"generated/{each.__name__}": each for each in generators}
