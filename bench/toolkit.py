"""Losses, constraints, ranking and intervals, each beside the peers that have it.

Each case has a test loss that suits its target, as `TASKS` lists.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from contenders import fit_gbdt, fit_lightgbm, leaf_wise, xgboost_parameters
from protocol import Case, Contender, Fitted, Sample, Settings, Split, fit_and_score
from real import read_tables

N_ROWS, N_COLUMNS, QUERY_ROWS = 10_000, 20, 50
LEVELS = [0.05, 0.5, 0.95]
DIRECTIONS = [1, -1, 1, -1] + [0] * (N_COLUMNS - 4)
INTERVAL_TABLES = ("diamonds", "gss_wages", "loan_rate")
COVERAGE = 0.9

Score = Callable[[np.ndarray, np.ndarray], float]


@dataclass(frozen=True)
class ScoredSplit(Split):
    score: Score | None = None

    def loss(self, predicted: np.ndarray) -> float:
        return self.score(self.y_test, predicted) if self.score else super().loss(predicted)


def deviance(y: np.ndarray, mean: np.ndarray, power: float) -> float:
    from sklearn.metrics import mean_tweedie_deviance

    return float(mean_tweedie_deviance(y, mean, power=power))


def pinball(y: np.ndarray, predicted: np.ndarray, levels: Any) -> float:
    residual = y[:, None] - predicted.reshape(len(y), -1)
    return float(np.mean(residual * (levels - (residual < 0).astype(float))))


def mae(y: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.abs(y - predicted).mean())


def ndcg_shortfall(y: np.ndarray, scores: np.ndarray) -> float:
    from sklearn.metrics import ndcg_score

    return 1 - ndcg_score(
        2.0 ** y.reshape(-1, QUERY_ROWS) - 1, scores.reshape(-1, QUERY_ROWS), k=10
    )


def interval_score(y: np.ndarray, bounds: np.ndarray) -> float:
    """The width, plus a charge for each miss that makes the true quantiles the best bounds."""
    low, high = bounds.T
    miss = np.maximum(low - y, 0) + np.maximum(y - high, 0)
    return float(np.mean(high - low + 2 / (1 - COVERAGE) * miss))


def coverage(y: np.ndarray, bounds: np.ndarray) -> dict[str, float]:
    low, high = bounds.T
    return {"coverage": float(np.mean((low <= y) & (y <= high)))}


def generate(target: str, score: Score | None) -> list[Split]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2 * N_ROWS, N_COLUMNS), dtype=np.float32)
    x, n = X.T.astype(float), len(X)
    signal = sum(x[j] * (-0.8) ** j for j in range(12)) + x[4] * x[5] + np.sin(2 * x[6])
    noisy, mean = signal + rng.normal(size=n), np.exp(signal / 3)
    y = {
        "normal": noisy,
        "heavy tails": signal + rng.standard_t(3, n),
        "counts": rng.poisson(mean) * 1.0,
        "amounts": rng.gamma(2, mean / 2),
        "costs": rng.gamma(rng.poisson(mean)),
        "grades": np.digitize(noisy, [0, 1.5, 3, 4.5]),
        "three": np.column_stack([noisy, noisy * x[7], np.abs(noisy) + x[8]]),
        "labels": (noisy > 0).astype(int),
    }[target]
    halves = X[:N_ROWS], y[:N_ROWS], X[N_ROWS:], y[N_ROWS:]
    return [ScoredSplit(*halves, n_classes=2 if target == "labels" else 0, score=score)]


@dataclass(frozen=True)
class Task:
    """What each library adds to the equal conditions. None if it lacks the feature."""

    target: str
    score: Score | None  # None is RMSE.
    ours: Mapping[str, Any]
    lightgbm: Mapping[str, Any] | None = None
    xgboost: Mapping[str, Any] | None = None


TASKS = {
    "poisson": Task(
        "counts", partial(deviance, power=1), {"loss": "poisson"}, {"objective": "poisson"}
    ),
    "gamma": Task("amounts", partial(deviance, power=2), {"loss": "gamma"}, {"objective": "gamma"}),
    "tweedie": Task(
        "costs", partial(deviance, power=1.5), {"loss": "tweedie"}, {"objective": "tweedie"}
    ),
    "quantile": Task(
        "heavy tails",
        partial(pinball, levels=0.9),
        {"loss": "quantile", "quantile": 0.9},
        {"objective": "quantile", "alpha": 0.9},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
    ),
    "quantiles": Task(
        "heavy tails",
        partial(pinball, levels=LEVELS),
        {"loss": "quantile", "quantile": LEVELS},
        {"objective": "quantile", "alpha": LEVELS},
        {"objective": "reg:quantileerror", "quantile_alpha": LEVELS},
    ),
    "absolute": Task("heavy tails", mae, {"loss": "absolute_error"}, {"objective": "l1"}),
    "huber": Task("heavy tails", mae, {"loss": "huber"}, {"objective": "huber", "alpha": 3.0}),
    "monotone": Task(
        "normal", None, {"monotonic_cst": DIRECTIONS}, {"monotone_constraints": DIRECTIONS}
    ),
    "ranking": Task("grades", ndcg_shortfall, {"loss": "lambdarank"}, {"objective": "lambdarank"}),
    "targets": Task("three", None, {}, {}, {"multi_strategy": "multi_output_tree"}),
}


def fit_ours(split: Split, settings: Settings, task: Task, **extra: Any) -> Fitted:
    if task.target == "grades":
        extra["group"] = np.arange(len(split.y)) // QUERY_ROWS
    return fit_gbdt(
        split, replace(settings, overrides={**task.ours, **settings.overrides}), **extra
    )


def side_by_side(models: list[Fitted]) -> Fitted:
    return Fitted(lambda rows: np.column_stack([model.predict(rows) for model in models]))


def fit_their_lightgbm(split: Split, settings: Settings, task: Task) -> Fitted:
    """It needs a model for each quantile and for each target."""
    extra = {"force_col_wise": True, **(task.lightgbm or {})}
    if isinstance(levels := extra.get("alpha"), list):
        return side_by_side([fit_lightgbm(split, settings, **extra | {"alpha": q}) for q in levels])
    if split.y.ndim == 2:
        splits = [replace(split, y=y) for y in split.y.T.copy()]
        return side_by_side([fit_lightgbm(each, settings, **extra) for each in splits])
    if task.target == "grades":
        return fit_lightgbm(split, settings, [QUERY_ROWS] * (len(split.y) // QUERY_ROWS), **extra)
    return fit_lightgbm(split, settings, **extra)


def fit_their_xgboost(split: Split, settings: Settings, task: Task) -> Fitted:
    import xgboost

    data = xgboost.QuantileDMatrix(split.X, split.y, nthread=settings.threads)
    parameters = (
        xgboost_parameters(split, settings) | leaf_wise(settings) | {**(task.xgboost or {})}
    )
    return Fitted(xgboost.train(parameters, data, settings.trees).inplace_predict)


def fit_our_interval(split: Split, settings: Settings) -> Fitted:
    import gbdt

    parameters = {
        "loss": "quantile",
        "quantile": LEVELS[::2],
        "calibrate": True,
        "n_estimators": settings.trees,
        "n_jobs": settings.threads,
        "verbose": False,
    }
    model = gbdt.train(split.X, split.y, **{**parameters, **settings.overrides})
    return Fitted(partial(model.predict_interval, coverage=COVERAGE), model.timings)


def measure_interval(contender: Contender, split: Split, settings: Settings) -> Sample:
    scored = ScoredSplit(**vars(split), score=interval_score)
    fitted, sample = fit_and_score(contender, scored, settings)
    return replace(sample, figures=coverage(split.y_test, fitted.predict(split.X_test)))


def contender(name: str, fit: Callable[..., Fitted], task: Task, **extra: Any) -> Contender:
    """The warm-up passes two classes, which most of these losses would refuse."""

    def fit_task(split: Split, settings: Settings) -> Fitted:
        return fit(split, settings, Task("normal", None, {}) if split.n_classes else task, **extra)

    return Contender(name, name.split()[0], fit_task)


def toolkit() -> Iterator[Case]:
    for name, task in TASKS.items():
        ours = (
            contender("gbdt exact", fit_ours, task),
            contender("gbdt histogram", fit_ours, task, split_search="histogram"),
        )
        peers = [contender("lightgbm col-wise", fit_their_lightgbm, task)]
        if task.xgboost is not None:
            peers.append(contender("xgboost hist", fit_their_xgboost, task))
        yield Case(
            f"toolkit/{name}", partial(generate, task.target, task.score), ours, tuple(peers)
        )
    bounds = Task("", None, {}, {"objective": "quantile", "alpha": LEVELS[::2]})
    for table in read_tables("tables.csv"):
        if table.name in INTERVAL_TABLES:
            yield Case(
                f"intervals/{table.name}",
                table.as_frames,
                (Contender("gbdt calibrated", "gbdt", fit_our_interval),),
                (contender("lightgbm col-wise", fit_their_lightgbm, bounds),),
                measure=measure_interval,
            )
