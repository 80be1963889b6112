"""The defaults on tall tables, beside LightGBM with quantised gradients and early stopping."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from contenders import EXACT, HISTOGRAM, LIGHTGBM
from defaults import OURS
from generated import TEST_ROWS, continuous
from protocol import Case, Contender, Fitted, Settings, Split


def curves(n_rows: int, noise: float) -> list[Split]:
    """A number that depends on seven of forty columns. Sampling costs most with little noise."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows + TEST_ROWS, 40), dtype=np.float32)
    x = X.T
    y = x[0] * x[1] + np.sin(3 * x[2]) + np.abs(x[3]) - x[4] * (x[5] > 0) + x[6] / 2
    y = y + rng.normal(scale=noise, size=len(y))
    return [Split(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:], n_classes=0)]


def fit_stopped_lightgbm(split: Split, settings: Settings, **extra: Any) -> Fitted:
    import lightgbm

    parameters = {
        "objective": split.by_task("regression", "binary", "multiclass"),
        "use_quantized_grad": True,
        "early_stopping_round": 20,
        "num_threads": settings.threads,
        "verbosity": -1,
        **extra,
    }
    n = len(split.y) * 9 // 10
    data = lightgbm.Dataset(split.X[:n], split.y[:n])
    held_out = lightgbm.Dataset(split.X[n:], split.y[n:], reference=data)
    model = lightgbm.train(parameters, data, 3000, [held_out], keep_training_booster=True)
    return Fitted(model.predict)


def cases() -> Iterator[Case]:
    peers = tuple(
        Contender(
            f"lightgbm stopped {way}-wise",
            "lightgbm",
            partial(fit_stopped_lightgbm, **{f"force_{way}_wise": True}),
        )
        for way in ("col", "row")
    )
    for size, n_rows in [("300k", 300_000), ("1.5m", 1_500_000), ("10m", 10_000_000)]:
        yield Case(f"large/{size}", partial(continuous, n_rows, 40), (OURS,), peers)
    for name, noise in [("noisy-number", 1), ("clean-number", 0.05)]:
        yield Case(f"large/{name}", partial(curves, 300_000, noise), (OURS,), peers)
    for size, n_rows in [("350k", 350_000), ("2m", 2_000_000)]:
        data, ours = partial(continuous, n_rows, 60), (OURS, HISTOGRAM, EXACT)
        yield Case(f"memory/{size}x60", data, ours, LIGHTGBM[:1], memory=True)
