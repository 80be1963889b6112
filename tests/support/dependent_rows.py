"""Tables whose rows are independent, belong to people, or follow each other in time."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def independent(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6))
    return X, X[:, 0] + 0.7 * X[:, 1] - 0.5 * X[:, 2] * X[:, 3] + rng.logistic(size=n_rows)


def people(n_people, seed=0):
    """Five rows each, with lasting traits and a lasting quirk."""
    X, y = (values.repeat(5, axis=0) for values in independent(n_people, seed))
    noise = np.random.default_rng(seed + 100).normal(size=(len(y), 2))
    return np.c_[X, noise[:, 0]], y + 0.3 * noise[:, 1], np.arange(len(y)) // 5


def series(seed, n_rows=3000):
    rng = np.random.default_rng(seed)
    slow = lfilter([0.2], [1, -0.98], rng.normal(size=(n_rows, 6)), axis=0)
    x, drift = rng.normal(size=n_rows), lfilter([0.25], [1, -0.97], rng.normal(size=n_rows))
    return np.c_[x, slow, np.arange(n_rows)], x + drift + 0.3 * rng.normal(size=n_rows)


def shops(n_shops, n_each=6, first=0, seed=0, has_labels=True):
    """Each shop has a trait that is in the table, and a larger effect that is not."""
    rng, shop = np.random.default_rng(seed), np.arange(n_shops).repeat(n_each)
    x, trait = rng.normal(size=len(shop)), rng.normal(size=n_shops)[shop]
    ids = [f"s{first + each}" for each in shop] if has_labels else first + shop
    y = x + trait + 2 * rng.normal(size=n_shops)[shop] + 0.3 * rng.normal(size=len(shop))
    return pd.DataFrame({"shop": ids, "x": x, "trait": trait}), y


def sales(slopes=(0.1, 0.3, -0.2), n_days=60, n_each=2):
    """Each of the shops "a", "b" and so on has a slope of its own."""
    rng, day = np.random.default_rng(0), np.arange(n_days).repeat(n_each * len(slopes))
    shop, x = np.arange(len(day)) % len(slopes), rng.normal(size=len(day))
    X = pd.DataFrame({"day": 1.0 * day, "shop": [chr(ord("a") + each) for each in shop], "x": x})
    return X, np.take(slopes, shop) * day + x + 0.2 * rng.normal(size=len(day))


def swings(n_rows=1000):
    """Each of the latest periods starts at the top of a swing, so the last level misleads."""
    rng, time = np.random.default_rng(0), np.arange(n_rows) / n_rows
    x = rng.choice([-1.0, 1.0], size=n_rows)
    y = 2 * x + 2 * np.cos(2 * np.pi * (1 - time) / 0.15) + 0.1 * rng.normal(size=n_rows)
    return pd.DataFrame({"x": x, "time": time}), y
