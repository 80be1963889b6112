"""The recipes of docs/integrations.md, run as they are written."""

import pickle
import subprocess
import sys

import numpy as np
from manual import ROOT, examples_in, sample_names
from numpy.testing import assert_array_equal

import gbdt

PRUNING, LOGGING, LOADING = examples_in(ROOT / "docs" / "integrations.md")


def test_optuna_prunes_trials_before_their_last_round():
    exec(PRUNING, names := sample_names())
    rounds = {"PRUNED": set(), "COMPLETE": set()}
    for trial in names["study"].trials:
        rounds[trial.state.name].add(trial.last_step)
    assert 10 <= min(rounds["PRUNED"]) < min(rounds["COMPLETE"])


def test_mlflow_loads_a_logged_model_in_a_fresh_process(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    names = sample_names()
    (tmp_path / "data").write_bytes(pickle.dumps((names["X"], names["y"])))

    def run(*parts):
        start = "import pickle, numpy; X, y = pickle.load(open('data', 'rb'))"
        (tmp_path / "script.py").write_text("\n".join([start, *parts]))
        subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)

    run(LOGGING, "open('uri', 'w').write(model_uri)")
    expected = gbdt.load(tmp_path / "model.json").predict_proba(names["X"])
    (tmp_path / "model.json").unlink()
    run("model_uri = open('uri').read()", LOADING, "numpy.save('found', probabilities)")
    assert_array_equal(np.load(tmp_path / "found.npy"), expected)
    (requirements,) = tmp_path.rglob("requirements.txt")
    ours = [line for line in requirements.read_text().split() if line.startswith("gbdt")]
    assert ours == [f"gbdt-exact=={gbdt.__version__}"]
