"""A deep tree changes with every new sample. The mean of many deep trees changes much less."""

import numpy as np

import gbdt

rng = np.random.default_rng(0)


def truth(X):
    return np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2]


X_test = rng.random((500, 3))
samples = [(X, truth(X) + rng.normal(scale=0.3, size=300)) for X in rng.random((20, 300, 3))]

print("trees  squared bias  variance")
for n_trees in (1, 5, 50):
    forests = [gbdt.train(X, y, ensemble="forest", n_estimators=n_trees) for X, y in samples]
    predicted = np.array([forest.predict(X_test) for forest in forests])
    bias = predicted.mean(axis=0) - truth(X_test)
    print(f"{n_trees:5}  {np.mean(bias**2):12.4f}  {predicted.var(axis=0).mean():8.4f}")
