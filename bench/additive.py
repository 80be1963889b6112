"""Additive models beside InterpretML's Explainable Boosting Machine, each with its defaults."""

from collections.abc import Iterator
from functools import partial

from contenders import train_gbdt
from protocol import Case, Contender, Fitted, Settings, Split
from real import read_tables

# Tables on which no default was chosen. An EBM takes too long for more, or for every fold.
NAMES = ("sacramento", "spam", "lending_club", "british_vote")
WARM_UP_ROUNDS = 3


def fit_ebm(split: Split, settings: Settings) -> Fitted:
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    kind = ExplainableBoostingClassifier if split.n_classes else ExplainableBoostingRegressor
    model = kind(n_jobs=settings.threads)
    if settings.trees == WARM_UP_ROUNDS:
        model.set_params(max_rounds=WARM_UP_ROUNDS, interactions=0)
    model.fit(split.X, split.y)
    return Fitted(model.predict_proba if split.n_classes else model.predict, model=model)


OURS = Contender("gbdt additive", "gbdt", partial(train_gbdt, ensemble="additive"))
EBM = Contender("interpret ebm", "interpret", fit_ebm)


def cases() -> Iterator[Case]:
    for table in read_tables("held_out.csv"):
        if table.name in NAMES:
            yield Case(f"additive/{table.name}", lambda t=table: t.as_frames()[:1], (OURS,), (EBM,))
