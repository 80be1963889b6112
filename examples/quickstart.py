"""Tell benign from malignant tumours in the Wisconsin breast cancer data, and save the model."""

import tempfile
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.model_selection import train_test_split

import gbdt

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

model = gbdt.train(X_train, y_train, loss="log_loss")

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "tumours.json"
    model.save(path)
    model = gbdt.load(path)

print(f"Trained on {len(y_train)} rows, tested on {len(y_test)}")
print(f"Test accuracy: {accuracy_score(y_test, model.predict(X_test)):.3f}")
print(f"Test AUC:      {roc_auc_score(y_test, model.predict_proba(X_test)[:, 1]):.3f}")
