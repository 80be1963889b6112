"""A cluster finds the same leaks, and keeps the same profile, as one machine."""

import numpy as np
import pytest
from dependent_rows import independent

import gbdt

dd, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")


@pytest.mark.parametrize(
    ("make", "words"),
    [(lambda y: np.arange(len(y)), "'z' is left out"), (lambda y: y, "'z' alone nearly gives y")],
)
def test_the_warning_and_the_profile_are_those_of_one_machine(client, make, words):
    X, y = independent(1500)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y > 0, kind=np.where(X[:, 0] > 0, "u", "v"))
    frame = frame.drop(columns="x0").sort_values("y", ignore_index=True)
    frame = frame.assign(**{"z": make(frame.y), "Unnamed: 0": frame.index})
    settings = {"loss": "log_loss", "n_estimators": 3, "early_stopping": True}
    settings["eval_metric"] = ["loss", "accuracy", "f1"]
    with pytest.warns(UserWarning, match=words):
        ours = gbdt.dask.train(client, dd.from_pandas(frame, 5), "y", **settings)
    with pytest.warns(UserWarning, match=words):
        expected = gbdt.train(frame, "y", **settings)
    assert ours.schema.kinds[-1] == "ignore"
    assert ours.profile.columns
    assert (ours.profile, ours.history) == (expected.profile, expected.history)
