"""Draw the pictures of the manual from made-up flats: python -P examples/plots.py [folder]"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import gbdt

rng, n_rows = np.random.default_rng(0), 3000
districts = {"Old Town": 420, "Harbour": 300, "University": 120, "Parkside": 60, "Airport": -150}
flats = pd.DataFrame(
    {
        "area (m²)": rng.gamma(9, 7, n_rows).round(),
        "district": rng.choice(list(districts), n_rows),
        "km to metro": rng.exponential(1.0, n_rows).round(1),
        "year built": rng.integers(1900, 2025, n_rows),
        "floor": rng.integers(9, size=n_rows),
        "balcony": rng.random(n_rows) < 0.4,
    }
)
rent = (
    130 * np.sqrt(flats["area (m²)"])
    + flats["district"].map(districts)
    + 350 * np.exp(-flats["km to metro"])
    + 0.06 * (flats["year built"] - 1965) ** 2
    + 8 * flats["floor"]
    + 70 * flats["balcony"]
    + rng.normal(0, 90, n_rows)
)
model = gbdt.train(flats, rent, learning_rate=0.1, max_leaf_nodes=10, early_stopping=True)
rent += 3 * (flats["area (m²)"] - 63) * (flats["district"] == "Old Town")
additive = gbdt.train(flats, rent, ensemble="additive")

pictures = {
    "tree": gbdt.plot.tree(model),
    "importance": gbdt.plot.importance(model),
    "history": gbdt.plot.history(model),
    "dependence": gbdt.plot.partial_dependence(model, flats, "year built"),
    "dependence-levels": gbdt.plot.partial_dependence(model, flats, "district"),
    "shap": gbdt.plot.shap(model, flats, max_rows=800),
    "terms": gbdt.plot.terms(additive, max_terms=6)[0],
}
folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "docs" / "images"
for name, ax in pictures.items():
    ax.figure.savefig(folder / f"{name}.png", dpi=100)
