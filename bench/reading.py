"""The `reading` suite: a column of a million distinct dates or amounts, as text."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from protocol import Case, Contender, Fitted, Sample, Settings, Split, time_fit

N_VALUES = 1_000_000
US_TIMES = "%m/%d/%Y %I:%M:%S %p"
Parse = Callable[[pd.Series], pd.Series]


def column(texts: list[str], meant: np.ndarray) -> list[Split]:
    """The target is what each text stands for, which `time_reading` checks."""
    X = pd.DataFrame({"column": texts})
    return [Split(X, meant, X[:1000], meant[:1000])]


def timestamps(form: str) -> list[Split]:
    seconds = 1_400_000_000 + np.random.default_rng(0).choice(300_000_000, N_VALUES, replace=False)
    return column(pd.to_datetime(seconds, unit="s").strftime(form).tolist(), seconds)


def amounts(write: Callable[[float], str]) -> list[Split]:
    values = np.random.default_rng(0).choice(10**9, N_VALUES, replace=False) / 100
    return column(list(map(write, values.tolist())), values)


def read_gbdt(split: Split, settings: Settings) -> Fitted:
    """Finds the kind and format too, and derives the calendar."""
    from gbdt.schema.schema import Schema

    schema, _ = Schema.learn(split.X)
    return Fitted(lambda X: schema.encode(X).column(0))


def read_pandas(split: Split, settings: Settings, parse: Parse) -> Fitted:
    """Is told the format."""
    if "column" in split.X:  # The table that warms a contender up has no text.
        parse(split.X["column"])
    return Fitted(lambda X: parse(X["column"]))


def to_seconds(texts: pd.Series, form: str) -> pd.Series:
    return (pd.to_datetime(texts, format=form) - pd.Timestamp(0)).dt.total_seconds()


def to_amounts(texts: pd.Series, dropped: str) -> pd.Series:
    return texts.str.replace(dropped, "", regex=True).str.replace(",", ".").astype(float)


def time_reading(contender: Contender, split: Split, settings: Settings) -> Sample:
    sample = time_fit(contender, split, settings)
    if sample.loss:
        raise ValueError(f"{contender.name} misread the column, by {sample.loss} on average.")
    return replace(sample, loss=np.nan)


def cases() -> Iterator[Case]:
    iso, in_euros = "%Y-%m-%d %H:%M:%S", lambda x: f"{x:.2f} €".replace(".", ",")
    variants: list[tuple[str, Callable[[], list[Split]], Parse]] = [
        ("iso-times", partial(timestamps, iso), partial(to_seconds, form=iso)),
        ("us-times", partial(timestamps, US_TIMES), partial(to_seconds, form=US_TIMES)),
        ("numbers", partial(amounts, str), pd.to_numeric),
        ("dollars", partial(amounts, "${:,.2f}".format), partial(to_amounts, dropped="[$,]")),
        ("euros", partial(amounts, in_euros), partial(to_amounts, dropped=" €")),
    ]
    ours = (Contender("gbdt reading", "gbdt", read_gbdt),)
    for name, load, parse in variants:
        peer = Contender("pandas reading", "pandas", partial(read_pandas, parse=parse))
        yield Case(f"reading/{name}", load, ours, (peer,), measure=time_reading)
