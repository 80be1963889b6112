"""The examples in the docs, and the sample data that they may use."""

import re
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import sklearn
import treelite
from sklearn.model_selection import cross_val_score

import gbdt

ROOT = Path(__file__).parents[2]


def examples_in(page):
    """Each is padded so that a traceback gives its line in the page."""
    text = page.read_text(encoding="utf-8")
    blocks = re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in blocks]


def sample_names():
    """What a short example may take for granted."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.uniform(18, 80, 200), "city": rng.choice(["Lima", "Oslo"], 200)})
    X["city"] = X["city"].astype("category")
    y = (X["age"] + rng.normal(scale=10, size=200) > 50).to_numpy(int)
    years = rng.uniform(1, 5, 200)
    return {
        "X": X,
        "X_new": X[:5],
        "y": y,
        "spend": X["age"] + 20 * (X["city"] == "Oslo") + rng.normal(scale=5, size=200),
        "years": years,
        "claims": rng.poisson(years * X["age"] / 100),
        "model": gbdt.train(X, y, loss="log_loss", n_estimators=5),
        **{module.__name__: module for module in (gbdt, lightgbm, onnxruntime, sklearn, treelite)},
        "np": np,
        "cross_val_score": cross_val_score,
    }
