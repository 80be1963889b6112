"""Write tests/version_2: a small model for each part of the format, and what it predicts.

Run it with `python -P tests/write_version_2.py`, and only until version 2 is released. From then
on the files stand for users' models, and must never be written again.
"""

import datetime
import json
import pickle
import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import gbdt

FOLDER = Path(__file__).parent / "version_2"
N_ROWS, N_RECORDED = 1200, 12
SMALL = {"n_estimators": 3, "max_leaf_nodes": 4, "learning_rate": 0.5, "n_jobs": 1}
WIDE = SMALL | {"n_estimators": 8, "max_leaf_nodes": 12}


def categories(rng):
    city, shop, grade = (rng.integers(n, size=N_ROWS) for n in (4, 40, 3))
    grades = pd.Categorical.from_codes(grade, ["low", "middle", "high"], ordered=True)
    X = {
        "city": np.array(["Lima", "Oslo", "京都", None])[city],
        "shop": [f"shop {each}" for each in shop],
        "grade": grades,
        "key": [f"k{row}" if row % 3 else None for row in range(N_ROWS)],
        "blank": None,
        "unread": city,
    }
    y = city + 4 * (shop % 2) + grade + (np.arange(N_ROWS) % 3 > 0)
    return pd.DataFrame(X), y, WIDE | {"column_kinds": {"unread": "ignore"}}


def spelled(rng):
    cents, day, minute = (rng.integers(n, size=N_ROWS) for n in (300_000, 700, 600))
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")
    is_refused, area = rng.random(N_ROWS) < 0.2, rng.integers(6, size=N_ROWS)
    X = {
        "total": [f"{each // 100:_},{each % 100:02} €".replace("_", ".") for each in cents],
        "placed": dates.strftime("%d/%m/%Y"),
        "wait": [f"{each // 60}:{each % 60:02}" for each in minute],
        "income": np.where(is_refused, "refused", rng.integers(500, size=N_ROWS).astype(str)),
        "postcode": [f"0{each}150" for each in area],
    }
    y = cents / 1e5 + day / 300 + minute / 200 + 2 * is_refused + 2 * (area % 2)
    return pd.DataFrame(X), y, WIDE


def calendar(rng):
    hours = pd.to_timedelta(rng.integers(3 * 365 * 24, size=N_ROWS), "h")
    when = (pd.Timestamp("2020-01-01", tz="UTC") + hours).tz_convert("Europe/Oslo")
    y = 1.0 * (when.hour > 11) + (when.day_of_week > 4) + (when.day > 15) + when.month % 2
    return pd.DataFrame({"when": when}), y, WIDE


def text(rng):
    words = ["Good", "poor", "very", "not", "café", "好吃", "🙂", "!", "the", "was", "soup", "it"]
    drawn = rng.integers(len(words), size=(N_ROWS, 9))
    y = (drawn == 0).sum(axis=1) - (drawn == 1).sum(axis=1) + (drawn == 5).sum(axis=1)
    return pd.DataFrame({"review": [" ".join(np.take(words, row)) for row in drawn]}), y, WIDE


def paired(rng, formula):
    X = pd.DataFrame(rng.uniform(0.2, 3, (N_ROWS, 4)).round(3), columns=list("abcd"))
    X["shop"] = rng.integers(40, size=N_ROWS)
    X["city"], X["plan"] = rng.choice(list("ABCDEFGH"), (2, N_ROWS))
    return X, formula(X) + rng.normal(0, 0.02, N_ROWS), WIDE | {"target_statistics": True}


def with_tables(rng):
    """Each case is a table, its target and the arguments of its fit."""
    cases = {make.__name__: make(rng) for make in (categories, spelled, calendar, text)}
    effects = rng.normal(size=(40, 8))
    formulas = {
        "ratio": lambda X: X.a / X.b,
        "product": lambda X: (X.a - 1.6) * (X.b - 1.6),
        "sum": lambda X: X.a - X.b + X.c - X.d,
        "id": lambda X: effects[X.shop, 0],
        "cross": lambda X: effects[X.city.map(ord) - 65, X.plan.map(ord) - 65],
        "binned_cross": lambda X: effects[X.city.map(ord) - 65, (X.a.rank() // 151).astype(int)],
    }
    for name, formula in formulas.items():
        X, y, arguments = paired(rng, formula)
        cases[f"pair_{name}"] = X, y, arguments | {"column_pairs": True}
    return cases


def with_targets(rng):
    X = pd.DataFrame({"a": rng.normal(size=200).round(2), "b": rng.choice(["p", "q", "r"], 200)})
    y = (X.a + (X.b == "q") + rng.normal(0, 0.5, 200)).to_numpy()
    X.loc[::7, "a"] = np.nan
    grade = np.digitize(y, [0, 1])
    days = np.array([datetime.date(2020, 1, day) for day in (1, 2, 3)])[grade]
    lifetimes = np.column_stack([np.exp(y).round(1) + 0.1, rng.random(200) < 0.7])
    vectors = {"multi_strategy": "multi_output_tree"}
    forest = {"ensemble": "forest", "learning_rate": "auto"}
    cases = {
        "folds": (y, {"n_folds": 3, "eval_metric": ["loss", "mae"]}),
        "offset": (grade, {"loss": "poisson", "offset": rng.random(200)}),
        "two_classes": (np.where(y > 0, "yes", "no"), {"loss": "log_loss"}),
        "exponential": (y > 0, {"loss": "exponential"}),
        "dates_as_classes": (days, {"loss": "log_loss"}),
        "soft_labels": (grade / 2, {"loss": "cross_entropy"}),
        "multilabel": (np.column_stack([y > 0, y > 1, X.b == "p"]), {"loss": "log_loss"}),
        "vector_classes": (grade, {"loss": "log_loss", **vectors}),
        "vector_targets": (np.column_stack([y, grade]), vectors),
        "intervals": (y, {"loss": "quantile", "quantile": [0.1, 0.5, 0.9]}),
        "forest": (grade, {"loss": "log_loss", **forest}),
        "ranking": (grade, {"loss": "lambdarank", "group": np.arange(200) // 10}),
        "cox": (lifetimes, {"loss": "cox"}),
        "aft": (lifetimes, {"loss": "aft"}),
        "continued": (y, {"init": gbdt.train(X, y, **SMALL | forest), "n_folds": 2}),
        "GBDTRegressor": (y, {"loss": gbdt.losses.Huber(delta=2), "monotonic_cst": {"a": 1}}),
        "GBDTClassifier": (grade, {"class_weight": {0: 2}}),
        "GBDTRanker": (grade, {"group": np.arange(200) // 10}),
    }
    return {name: (X, target, SMALL | arguments) for name, (target, arguments) in cases.items()}


def fit(name, X, y, arguments):
    if not name.startswith("GBDT"):
        return gbdt.train(X, y, **arguments)
    group = arguments.pop("group", None)
    return getattr(gbdt, name)(**arguments).fit(X, y, group=group)


def as_request(X):
    """Some rows as JSON holds them. The last is all missing, and the one before it in capitals."""
    rows = json.loads(X[:N_RECORDED].to_json(orient="records", date_format="iso"))
    rows[-2] = {name: v.upper() if isinstance(v, str) else v for name, v in rows[-2].items()}
    return [*rows[:-1], dict.fromkeys(X)]


def main():
    results = runpy.run_path(str(FOLDER.parent / "support" / "saved_models.py"))["results"]
    FOLDER.mkdir(exist_ok=True)
    rng, fitted, lines = np.random.default_rng(0), {}, []
    for name, (X, y, arguments) in (with_tables(rng) | with_targets(rng)).items():
        fitted[name] = fit(name, X, y, arguments)
        fitted[name].save(FOLDER / f"{name}.json")
        model, rows = getattr(fitted[name], "model_", fitted[name]), as_request(X)
        model.timings = {}  # So that writing again changes only what the format changed.
        lines.append(f'"{name}": {json.dumps({"rows": rows, "results": results(model, rows)})}')
    (FOLDER / "models.pickle").write_bytes(pickle.dumps(fitted))
    (FOLDER.parent / "version_2_results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The column .income.|The init model")  # Both are meant.
    main()
