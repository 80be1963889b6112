"""A few wild targets drag a squared-error fit away. Huber loss limits each row's pull."""

import numpy as np

import gbdt

rng = np.random.default_rng(0)
X = rng.uniform(0, 6, (2000, 1))
truth = np.sin(X[:, 0])
clean = truth + rng.normal(scale=0.3, size=len(X))
spoilt = clean + 50 * (rng.random(len(X)) < 0.03)

print("Mean distance from the true curve")
print(f"{'loss':14}  clean  3% outliers")
for loss in ("squared_error", "huber"):
    models = [gbdt.train(X, y, loss=loss, n_estimators=50, max_depth=3) for y in (clean, spoilt)]
    errors = [np.abs(model.predict(X) - truth).mean() for model in models]
    print(f"{loss:14}  {errors[0]:.3f}  {errors[1]:.3f}")
