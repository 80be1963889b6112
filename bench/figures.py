"""The tables that `publish.py` writes: which cases each row compares, and against whom."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ratios import Comparison, Row

Cell = Callable[[Comparison], str]


class Table(NamedTuple):
    columns: dict[str, Cell]  # By heading.
    rows: list[Row]


def against(each: Comparison) -> str:
    return each.row.against


def speed_of(ours: str, *, judged: bool = True) -> Cell:
    return lambda each: each.of(ours).speed(judged=judged)


def figure(name: str, form: str, *, of_peer: bool = False) -> Cell:
    return partial(Comparison.figure, name=name, form=form, of_peer=of_peer)


SPEED = {"Against": against, "Speed": Comparison.speed}
BOTH = {**SPEED, "Loss": Comparison.loss}
FASTEST, SAME = "Fastest peer", "The same"

EXACT = [
    Row("`tables`: 16 real tables, as arrays", "tables", FASTEST),
    Row(SAME, "tables", "LightGBM", "lightgbm*"),
    Row("`frames`: the same, as raw frames", "frames", "LightGBM"),
    Row("`depth5`: 100,000 rows, depth 5", "depth5", "XGBoost exact", "xgboost*"),
    Row("`hard`: 100,000 rows, 1,000 trees", "hard/1000-trees", "LightGBM"),
    Row("A target of pure noise", "hard/noise", "LightGBM"),
    Row("255 leaves", "hard/255-leaves", "LightGBM"),
    Row("`shapes`: wide, sparse and categorical", "shapes", "LightGBM"),
    Row("`sparse`: TF-IDF, 5,000 x 50,000", "sparse/boosting", "LightGBM"),
    Row("`forests`: dense and TF-IDF", "forests", "scikit-learn"),
    Row("`busy`: beside a busy process", "busy", "gbdt undisturbed, on one thread"),
]
SEARCHES = [
    Row("`continuous`: 20,000 x 28", "continuous/20k", FASTEST),
    Row("150,000 x 28", "continuous/150k", FASTEST),
    Row("1,000,000 x 28", "continuous/1m", FASTEST),
    Row("`toolkit`: ten losses and constraints", "toolkit", "LightGBM, XGBoost"),
    Row("`survival`: Cox and AFT", "survival/cox-* survival/aft-*", "XGBoost"),
    Row("`labels`: soft and multiple", "labels", "LightGBM, XGBoost"),
    Row("`cv`: five folds", "cv", "`lightgbm.cv`"),
]
BAGGED_CATBOOST = Row(
    "`effort`: the same, first fold", "effort", "CatBoost, bagged", ours="*defaults"
)
DEFAULTS = [
    Row("`held-out`: 13 real tables", "held-out", "LightGBM's defaults", "lightgbm"),
    Row(SAME, "held-out", "XGBoost's defaults", "xgboost"),
    Row(SAME, "held-out", "CatBoost's defaults", "catboost"),
    Row(SAME, "held-out", "chimeraboost's defaults", "chimeraboost"),
    Row(SAME, "held-out", "LightGBM, bagged", "lightgbm bagged"),
    BAGGED_CATBOOST,
    replace(BAGGED_CATBOOST, title="With `effort=0.2`", ours="* 0.2"),
    replace(BAGGED_CATBOOST, title="With `effort=10`", ours="* 10"),
    Row("`raw`: 14 public CSV files", "raw", "`expert`", "expert"),
    Row("`large`: real flights, 245,509 rows", "large/real/flights", "LightGBM, bagged"),
    Row("Real military staff, 1,060,944 rows", "large/real/military", "LightGBM, bagged"),
    Row("Generated, 1,500,000 rows", "large/generated/1.5m", "LightGBM, bagged"),
    Row("Generated, 300,000 rows, little noise", "large/generated/clean", "LightGBM, bagged"),
    Row("`survival`: three real tables, Cox", "survival/real", "XGBoost's defaults", "*cox def*"),
    Row(SAME, "survival/real", "scikit-survival's defaults", "scikit-survival*"),
    Row("`messy`: 18 tables with cells like `198 hp`", "messy", "gbdt on parsed columns"),
]
DEPENDENT = [
    Row("`dependent`: new individuals", "dependent/people"),
    Row("Repeated rows", "dependent/copies"),
    Row("A later period", "dependent/time"),
    Row("Independent rows, sorted or not", "dependent/control"),
]
INTERVALS = [
    Row("`intervals`: three real tables", "intervals"),
    Row("`dependent`: no hint", "dependent/intervals", ours="*no hint"),
    Row("With the hint", "dependent/intervals", ours="*with hint"),
]
THREADS = [
    Row("Defaults, five real tables of 20,000 to 100,000 rows", "threads/real"),
    Row("Defaults, 1,000,000 generated rows", "threads/1m/defaults"),
    Row("100 exact trees on them", "threads/1m/exact"),
    Row("100 low-precision histogram trees", "threads/1m/histogram"),
    Row("500 and 2,000 generated rows", "threads/small"),
]
MEMORY = [
    Row("`memory`: 2,000,000 x 60, histogram", "memory", "LightGBM", ours="*histogram"),
    Row("Exact", "memory", "LightGBM", ours="*exact"),
    Row("Defaults", "memory", "LightGBM", ours="*defaults"),
    Row("`streamed`: 3,000,000 x 28, from Parquet", "streamed/3m", "gbdt reading it whole"),
]
DASK = [
    Row("Histogram", "dask/histogram-2m", "`lightgbm.dask`", ours="*histogram"),
    Row("Histogram, low precision", "dask/histogram-2m", "`lightgbm.dask`", ours="*low"),
    Row("Defaults", "dask/defaults-2m", "`lightgbm.dask`"),
    Row("Exact", "dask/exact-2m", "gbdt in one process"),
    Row("Exact, 100,000 rows", "dask/exact-100k", "gbdt in one process"),
]
SERVING = [
    Row("`served-json`: a default model, one JSON row", "served-json", "LightGBM, prepared"),
    Row("`served-pandas`: a frame of 100 rows", "served-pandas", "LightGBM, prepared"),
    Row(
        "`served-polars`, `served-arrow`: six tables",
        "served-polars served-arrow",
        "LightGBM, prepared",
    ),
    Row("`serving`: 100,000 rows", "serving/batch", FASTEST),
    Row("One row", "serving/row", FASTEST),
    Row("SHAP values", "serving/shap", "XGBoost", "xgboost*"),
    Row("SHAP interactions", "serving/interactions", "XGBoost", "xgboost*"),
    Row("A converted CatBoost model", "serving/catboost-*", "CatBoost"),
    Row("A table of nodes", "serving/tree-table*", "LightGBM"),
    Row("`explaining`: SHAP with a background", "explaining/background-*", "shap, one thread"),
    Row("SHAP with pair columns", "explaining/pairs", "gbdt without them"),
    Row("Permutation importance", "explaining/permutation-*", "scikit-learn"),
    Row(
        "`exports`: ONNX from real, raw columns", "exports/onnx", "ONNX from encoded rows", ours="*"
    ),
    Row("`reading`: a million dates or amounts as text", "reading", "pandas, told the format"),
]
SQL = [
    Row("`exports`: six real tables", "exports/sql", ours="duckdb"),
    Row("`raw-exports`: eight of the `raw` files", "raw-exports/sql", ours="duckdb"),
]
HEADLINES = [
    Row("Defaults, 13 real tables", "held-out", "LightGBM's defaults", "lightgbm"),
    Row(SAME, "held-out", "LightGBM, bagged and stopped early", "lightgbm bagged"),
    replace(BAGGED_CATBOOST, title=SAME, against="CatBoost, bagged and stopped early"),
    Row("100 exact trees, 16 real tables", "tables", "The fastest histogram library on each"),
    Row("The same, a million generated rows", "continuous/1m", SAME, ours="*exact"),
    Row("With bins and low precision", "continuous/1m", SAME, ours="*histogram low"),
    Row("Predicting 100,000 generated rows", "serving/batch", "The fastest library"),
]

TABLES = {
    "exact": Table(BOTH, EXACT),
    "searches": Table(
        {
            "Against": against,
            "Exact": speed_of("*exact"),
            "Histogram": speed_of("*histogram"),
            "Histogram, low precision": speed_of("*histogram low"),
            "Loss of exact": Comparison.loss,
        },
        SEARCHES,
    ),
    "defaults": Table(BOTH, DEFAULTS),
    "dependent": Table(
        {"Loss, no hint": Comparison.loss, "With the hint": lambda each: each.of("*with*").loss()},
        DEPENDENT,
    ),
    "intervals": Table(
        {
            "Coverage": figure("coverage", "{:.0%}"),
            "LightGBM's": figure("coverage", "{:.0%}", of_peer=True),
            "Loss": Comparison.loss,
        },
        INTERVALS,
    ),
    "threads": Table(
        {"Measured on 2": Comparison.speed}
        | {f"Simulated on {n}": speed_of(f"*simulated {n}", judged=False) for n in (1, 2, 16, 64)},
        THREADS,
    ),
    "memory": Table(
        {
            "Against": against,
            "Memory added": figure("peak MB", "{:,.0f} MB"),
            "Over the peer's": partial(Comparison.cost, name="peak MB"),
        },
        MEMORY,
    ),
    "dask": Table(BOTH, DASK),
    "serving": Table(SPEED, SERVING),
    "sql": Table(
        {
            "Speed": Comparison.speed,
            "Mean query": figure("SQL MB", "{:.2f} MB"),
            "At `effort=0.2`": figure("quick MB", "{:.2f} MB"),
        },
        SQL,
    ),
    "additive": Table(BOTH, [Row("`additive`: four real tables", "additive", "EBM")]),
    "headlines": Table(BOTH, HEADLINES),
}
