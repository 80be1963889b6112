"""The `dask` suite: two one-thread workers on this machine, with the rows already on them."""

import atexit
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from contenders import EXACT, fit_gbdt, leaf_wise, train_gbdt, xgboost_parameters
from generated import continuous
from protocol import Case, Contender, Fitted, Sample, Settings, Split, time_fit

N_WORKERS = 2
# lightgbm.dask cannot stop early, so it gets the rounds that LightGBM runs on one machine.
STOPPED_ROUNDS = 433
_placed: list[Any] = []  # The latest split, then its X and y on the workers.
_traffic: dict[str, int] = {}  # Of gbdt's latest fit.


@cache
def client() -> Any:
    import distributed

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    started = distributed.Client(n_workers=N_WORKERS, threads_per_worker=1, **options)
    atexit.register(started.close)
    return started


def on_workers(split: Split) -> list[Any]:
    import dask.array as da

    def scatter(rows: np.ndarray) -> Any:
        blocks = []
        for part, worker in zip(np.array_split(rows, N_WORKERS), client().nthreads(), strict=True):
            future = client().scatter(part, [worker], hash=False)
            blocks.append(da.from_delayed(future, part.shape, part.dtype))
        return da.concatenate(blocks)

    if not _placed or _placed[0] is not split:
        _placed[:] = split, scatter(split.X), scatter(split.y)
    return _placed[1:]


def fit_gbdt_dask(split: Split, settings: Settings, fit: Any = fit_gbdt, **extra: Any) -> Fitted:
    import gbdt.dask

    def train(X: Any, y: Any, **parameters: Any) -> Any:
        model = gbdt.dask.train(client(), *on_workers(split), **parameters)
        _traffic.update(model.metadata["dask"])
        return model

    fitted: Fitted = fit(split, replace(settings, threads=1), train=train, **extra)
    return fitted


def fit_lightgbm_dask(split: Split, settings: Settings) -> Fitted:
    from lightgbm.dask import DaskLGBMClassifier

    model = DaskLGBMClassifier(
        client=client(),
        n_estimators=settings.trees,
        learning_rate=settings.rate,
        num_leaves=settings.leaves,
        min_child_samples=settings.min_rows,
        reg_lambda=settings.l2,
        tree_learner="data",
        verbosity=-1,
    )
    return Fitted(model.fit(*on_workers(split)).booster_.predict)


def fit_xgboost_dask(split: Split, settings: Settings) -> Fitted:
    from xgboost import dask as dxgb

    data = dxgb.DaskQuantileDMatrix(client(), *on_workers(split))
    parameters = xgboost_parameters(split, replace(settings, threads=1)) | leaf_wise(settings)
    return Fitted(dxgb.train(client(), parameters, data, settings.trees)["booster"].inplace_predict)


def time_on_cluster(contender: Contender, split: Split, settings: Settings) -> Sample:
    """Also reports each worker's peak memory, rows included, and gbdt's traffic."""
    if "dask" not in contender.name:
        return time_fit(contender, split, settings)

    def peak_mb() -> float:
        """Since the last call. Nested, so that workers get it without importing this module."""
        status = Path("/proc/self/status").read_text()
        Path("/proc/self/clear_refs").write_text("5")
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def most_mb() -> float:
        return max(client().run(peak_mb).values()) if sys.platform == "linux" else np.nan

    on_workers(split)
    _traffic.clear()
    most_mb()
    sample = time_fit(contender, split, settings)
    figures = {"peak MB": most_mb()}
    if _traffic:
        # A round has one tree, and those that early stopping drops count too.
        figures["exchanges per tree"] = _traffic["exchanges"] / _traffic["rounds"]
        figures["MB sent per tree"] = _traffic["bytes_sent"] / _traffic["rounds"] / 1e6
    return replace(sample, figures=figures)


def cases() -> Iterator[Case]:
    exact = Contender("gbdt dask exact", "distributed", fit_gbdt_dask)
    histogram = Contender(
        "gbdt dask histogram", "distributed", partial(fit_gbdt_dask, split_search="histogram")
    )
    peers = (
        Contender("lightgbm dask", "lightgbm", fit_lightgbm_dask),
        Contender("xgboost dask", "xgboost", fit_xgboost_dask),
    )
    low = partial(histogram.fit, gradient_precision="low")
    ours = (histogram, Contender("gbdt dask histogram low", "distributed", low))
    defaults = Contender(
        "gbdt dask defaults", "distributed", partial(fit_gbdt_dask, fit=train_gbdt)
    )
    for size, n_rows in [("100k", 100_000), ("2m", 2_000_000)]:
        data = partial(continuous, n_rows)
        yield Case(f"dask/histogram-{size}", data, ours, peers, measure=time_on_cluster)
        yield Case(f"dask/exact-{size}", data, (exact,), (EXACT,), measure=time_on_cluster)
    stopped = Settings(trees=STOPPED_ROUNDS)
    data = partial(continuous, 2_000_000)
    yield Case("dask/defaults-2m", data, (defaults,), peers[:1], stopped, time_on_cluster)
