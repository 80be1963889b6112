"""One stump is too simple for a wave. Each further stump fits what the others missed."""

import numpy as np

import gbdt

rng = np.random.default_rng(0)
X = rng.uniform(0, 6, (2000, 1))
truth = np.sin(X[:, 0])
y = truth + rng.normal(scale=0.3, size=len(X))

model = gbdt.train(X, y, n_estimators=100, max_depth=1, learning_rate=0.5)

print("stumps  squared distance from the true curve")
for n_stumps, predicted in enumerate(model.staged_predict(X), start=1):
    if n_stumps in (1, 3, 10, 30, 100):
        print(f"{n_stumps:6}  {np.mean((predicted - truth) ** 2):.4f}")
