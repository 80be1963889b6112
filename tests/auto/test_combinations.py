"""What must hold for any combination of features, on combinations drawn at random."""

import os
import pickle
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from problems import (
    FOREST_KINDS,
    KINDS,
    assert_same_after_loading,
    branch_columns,
    make_task,
    reviews,
    steps_along,
)
from runtimes import open_onnx
from scipy import sparse

import gbdt

OPTIONS = [
    {"split_search": "histogram", "max_bins": 16},
    {"criterion": "gradient"},
    {"categorical_features": [3]},
    {"early_stopping": True, "n_iter_no_change": 2},
    {"subsample": 0.6},
    {"max_features": 0.5},
    {"max_depth": 3},
    {"max_leaf_nodes": None, "min_samples_leaf": 1},
    {"l1_regularization": 0.1},
    {"interaction_cst": [[0, 1], [0, 3]]},
    {"monotonic_cst": {0: 1}},
]


def draw_problem(seed):
    """Return X, the other arguments of `fit`, and the parameters."""
    rng = np.random.default_rng(seed)
    kind, n = KINDS[seed % len(KINDS)], rng.choice([40, 150, 500])
    X = np.column_stack([rng.normal(size=(n, 3)), rng.integers(6, size=n)])
    X[:, 1:3] *= rng.random((n, 2)) < [0.5, 0.1]
    parameters = make_task(kind, X[:, 0] + X[:, 1] * (X[:, 3] % 2), rng) | {"n_estimators": 5}
    X[rng.random(X.shape) < rng.choice([0, 0.15])] = np.nan
    data = {name: parameters.pop(name) for name in ("y", "group") if name in parameters}
    for option in OPTIONS:
        if rng.random() < 0.4 and not (kind == "three classes" and "monotonic_cst" in option):
            parameters |= option
    if rng.random() < 0.5:
        data["sample_weight"] = rng.lognormal(size=n) * (rng.random(n) < 0.9)
    if kind in FOREST_KINDS and rng.random() < 0.3:
        parameters["ensemble"] = "forest"
    elif rng.random() < 0.3:
        data["offset"] = rng.normal(size=(n, 3) if kind == "three classes" else n) / 3
    return X, data, parameters


def estimator_for(loss="squared_error", **_):
    if loss in ("log_loss", "exponential"):
        return gbdt.GBDTClassifier
    return gbdt.GBDTRanker if loss == "lambdarank" else gbdt.GBDTRegressor


@pytest.mark.parametrize("seed", range(10 * len(KINDS)))
def test_any_combination(seed, tmp_path):
    X, data, parameters = draw_problem(seed)
    offset = data.get("offset")
    model = gbdt.train(X, **data, **parameters, n_jobs=1)
    raw, predicted = model.predict_raw(X, offset=offset), model.predict(X, offset=offset)
    assert np.isfinite(raw).all()
    assert_array_equal(list(model.staged_predict(X, offset=offset))[-1], predicted)

    # Another interface, storage and thread count give the same model, and so does its file.
    estimator = estimator_for(**parameters)(**parameters, n_jobs=2)
    estimator.fit(sparse.csr_array(X), **data).save(tmp_path / "model.json")
    loaded = type(estimator).load(tmp_path / "model.json")
    assert_same_after_loading(loaded.model_, model)
    assert_array_equal(loaded.predict(sparse.csr_array(X), offset=offset), predicted)

    explained = (model.shap_values(X).sum(axis=1) + model.expected_value).reshape(len(X), -1)
    explained += 0 if offset is None else offset.reshape(len(X), -1)
    assert_allclose(explained, raw.reshape(len(X), -1), atol=1e-8)
    if "monotonic_cst" in parameters:
        assert (steps_along(model, X[:20], 0) >= 0).all()
    if "interaction_cst" in parameters:
        assert all(
            used <= {0, 1} or used <= {0, 3} or used == {2} for used in branch_columns(model)
        )
    if model.link == "sorted":
        assert (np.diff(predicted) >= 0).all()
    if model.classes is not None and not model.is_multilabel:
        assert_allclose(model.predict_proba(X, offset=offset).sum(axis=1), 1)


# Raw frames, mostly in the default mode. y, the weights, offsets and groups are named columns.

CLASS_KINDS = ("log_loss", "exponential", "three classes", "nine classes")
VECTOR_KINDS = ("three classes", "nine classes", "three quantiles", "two targets", "two labels")
FRAME_KINDS = [*KINDS, "nine classes", "squared_error", "three quantiles"]
N_FRAME_CASES = int(os.environ.get("GBDT_COMBINATIONS", 152))
ROLES = ("y", "sample_weight", "offset", "group")
FRAME_OPTIONS = [
    (0.2, {"n_folds": 2}),
    (0.1, {"validation_fraction": 0.3}),
    (0.1, {"early_stopping": False}),
    (0.25, {"refit": True}),
    (0.25, {"time_column": "day"}),
    (0.2, {"column_pairs": True}),
    (0.2, {"target_statistics": True}),
    (0.2, {"sampling": "gradient", "subsample": 0.5}),
    (0.2, {"gradient_precision": "low"}),
    (0.2, {"split_search": "refined", "max_bins": 16}),
    (0.2, {"monotonic_cst": {"u": 1}}),
    (0.1, {"interaction_cst": [["u", "day"], ["top", "bottom", "town"]]}),
    (0.15, {"train_metrics": True}),
    (0.15, {"n_estimators": 6}),
    (0.15, {"random_state": 7}),
]
# The words of each refusal that a draw may meet, and the arguments that it needs.
REFUSALS = {
    "has no effect with an eval_set": {"eval_set"},
    "has no effect with early_stopping=False": {"early_stopping"},
    "needs a tree for each output": {"multi_strategy"},
    "A forest averages its own trees": {"ensemble", "init"},
    "the init model was free to combine": {"init", "interaction_cst"},
    "column_pairs=True has no effect": {"column_pairs"},
    "sampling='gradient' has no effect": {"sampling", "ensemble"},
    "calibrate=True needs rows that the init model": {"calibrate", "init"},
}
# Most draws drop what the key would clash with, so that few are refused.
CLASHES = {
    "eval_set": ["n_folds", "validation_fraction"],
    "early_stopping": ["n_folds", "validation_fraction", "refit"],
    "init": ["column_pairs", "interaction_cst"],
    "ensemble": ["init", "sampling", "multi_strategy"],
}


def draw_frame(rng, n):
    """Columns of every kind, and a signal that needs a ratio, an id, a weekday and words."""
    town, shop, hours = (
        rng.integers(8, size=n),
        rng.integers(20, size=n),
        rng.integers(9000, size=n),
    )
    texts, tone = reviews(n, rng.integers(100))
    X = pd.DataFrame({"u": rng.normal(size=n), "top": rng.lognormal(size=n)})
    X["bottom"], X["day"] = rng.lognormal(size=n), np.datetime64("2024") + hours.astype("m8[h]")
    X["town"] = np.where(rng.random(n) < 0.1, None, np.array([*"abcdefgé"])[town])
    signal = X["u"] + 3 * (X["top"] > X["bottom"]) + town % 3 + (X["day"].dt.day_of_week > 4)
    for name, values, effect in [
        ("shop", 1000 + 7 * shop, 1.5 * rng.normal(size=20)[shop]),
        ("review", texts, tone),
        ("order", [f"order {row}" for row in range(n)], 0),
        ("price", [f"${each:,.2f}" for each in 2000 * rng.random(n)], 0),
        ("grade", pd.Categorical.from_codes(shop % 3, ["low", "middle", "high"], True), shop % 3),
    ]:
        if rng.random() < 0.5:
            X[name], signal = values, signal + effect
    X.loc[rng.random(n) < rng.choice([0, 0.1]), "u"] = np.nan
    return X, (signal - signal.mean()).to_numpy()


def draw_arguments(kind, X, signal, rng):
    """Return the arguments of `gbdt.train`, whose columns are added to ``X``."""
    n = len(X)
    arguments = make_task(kind.replace("nine", "three"), signal, rng)
    if kind == "nine classes":
        arguments["y"] = 3 * arguments["y"] + np.digitize(X["top"], [0.7, 1.5])
    elif kind in FOREST_KINDS and rng.random() < 0.1:
        arguments |= {"ensemble": "forest", "n_estimators": 4}
    if "ensemble" not in arguments:
        arguments["learning_rate"] = 0.5  # Few rounds.
        if "classes" not in kind and rng.random() < 0.2:
            arguments["offset"] = rng.normal(size=n) / 3
    for chance, option in FRAME_OPTIONS:
        arguments |= option if rng.random() < chance else {}
    if "classes" in kind:
        arguments.pop("monotonic_cst", None)
    for is_allowed, chance, option in [
        (True, 0.3, {"sample_weight": rng.lognormal(size=n) * (rng.random(n) < 0.9)}),
        (kind != "lambdarank", 0.25, {"group": rng.integers(n // 5, size=n)}),
        (kind in CLASS_KINDS, 0.4, {"class_weight": "balanced"}),
        (kind in VECTOR_KINDS, 0.4, {"multi_strategy": "multi_output_tree"}),
        (kind == "three quantiles", 0.4, {"calibrate": True}),
    ]:
        arguments |= option if rng.random() < chance and is_allowed else {}
    for role in [role for role in ROLES if role in arguments]:
        values = arguments[role]
        arguments[role] = role if values.ndim == 1 else [f"{role} 0", f"{role} 1"]
        X[arguments[role]] = values
    return arguments


def draw_case(seed):
    """Return the frame to fit, later rows, and the arguments of `gbdt.train`."""
    rng = np.random.default_rng([1, seed])
    n = rng.choice([45, 200, 600], p=[0.1, 0.3, 0.6])
    X, signal = draw_frame(rng, n + 160)
    arguments = draw_arguments(FRAME_KINDS[seed % len(FRAME_KINDS)], X, signal, rng)
    if rng.random() < 0.2:
        names = ("loss", "quantile", "monotonic_cst", *ROLES)
        earlier = {name: arguments[name] for name in names if name in arguments}
        arguments["init"] = gbdt.train(X[n + 60 :], **earlier, learning_rate=0.5, n_jobs=1)
    if rng.random() < 0.25:
        roles = {role: arguments[role] for role in ROLES if role in arguments}
        if arguments.get("loss") != "lambdarank":
            roles.pop("group", None)
        arguments["eval_set"] = {"X": X[n : n + 60], **roles}
    for name, others in CLASHES.items():
        if name in arguments and rng.random() < 0.8:
            arguments = {key: value for key, value in arguments.items() if key not in others}
    return X[:n], X[n : n + 20].reset_index(drop=True), arguments


def offset_of(rows):
    return {"offset": rows["offset"].to_numpy()} if "offset" in rows else {}


def answers(model, rows):
    """All that a model says of some rows."""
    offset = offset_of(rows)
    found = {"raw": model.predict_raw(rows, **offset), "prediction": model.predict(rows, **offset)}
    if model.classes is not None:
        found["probabilities"] = model.predict_proba(rows, **offset)
    if model.margins:
        found["interval"] = model.predict_interval(rows, 0.5, **offset)
    if model.survival:
        found["survival"] = model.predict_survival(rows, [0.5, 1, 2], **offset)
    return found


def assert_same_fit(model, other, rows):
    assert_equal(answers(model, rows), answers(other, rows))
    assert_equal(model.history, other.history)
    assert model.n_rounds == other.n_rounds


def check_refitting(model, X, rows, arguments, folder, way):
    """Fit again on two threads, with the parameters that were recorded or from another source."""
    data = {name: arguments[name] for name in (*ROLES, "eval_set", "init") if name in arguments}
    if way == "replay":
        again = gbdt.train(X, **model.parameters | data | {"n_jobs": 2})
    elif way == "polars":
        ordered = {"grade": pl.Enum(X["grade"].cat.categories)} if "grade" in X else {}
        again = gbdt.train(pl.from_pandas(X).cast(ordered), **arguments, n_jobs=2)
    else:
        X.to_parquet(folder / "rows.parquet")
        with mock.patch("gbdt.table.stored.MOST_HELD_VALUES", 100):  # Or it is read whole.
            again = gbdt.train(folder / "rows.parquet", **model.parameters | data | {"n_jobs": 2})
    assert_same_fit(again, model, rows)


def check_serving(model, rows, folder):
    expected, offset = answers(model, rows), offset_of(rows)
    assert np.isfinite(expected["raw"]).all()
    model.save(folder / "model.json")
    for copy in (gbdt.load(folder / "model.json"), pickle.loads(pickle.dumps(model))):
        assert_same_fit(copy, model, rows)
    if model.n_rounds:
        assert_array_equal(list(model.staged_predict(rows, **offset))[-1], expected["prediction"])
    assert_array_equal(model.predict_raw(pa.table(rows.iloc[:, ::-1]), **offset), expected["raw"])
    for k, request in enumerate(rows[:3].to_dict("records")):
        for row in (rows[k : k + 1], request):
            raw = model.predict_raw(row, **offset_of(rows[k : k + 1]))
            assert_array_equal(raw, expected["raw"][k : k + 1])
    session = open_onnx(model, folder)
    inputs = {name: np.tile(each[:, None], model.n_outputs) for name, each in offset.items()}
    (raw,) = session.run(["raw"], {"X": model.encode(rows), **inputs})
    assert_allclose(raw.reshape(expected["raw"].shape), expected["raw"], atol=1e-9)


def check_explanations(model, rows):
    rows = rows.assign(offset=0.0) if model.needs_offset else rows
    raw = model.predict_raw(rows, **offset_of(rows))
    total = model.shap_values(rows[:3]).sum(axis=1)
    assert_allclose(total + model.expected_value, raw[:3], atol=1e-8)
    total = model.shap_values(rows[:3], background=rows[10:]).sum(axis=1)
    assert_allclose(total + raw[10:].mean(axis=0), raw[:3], atol=1e-8)


def check_constraints(model, rows, arguments):
    def raw(**columns):
        return model.predict_raw(rows.assign(**columns), **offset_of(rows))

    if "monotonic_cst" in arguments:
        assert (np.diff([raw(u=u) for u in np.linspace(-3, 3, 13)], axis=0) >= 0).all()
    if "interaction_cst" in arguments:  # No branch has both, so their effects add.
        assert_allclose(raw(u=1.0, top=3.0) - raw(top=3.0), raw(u=1.0) - raw(), atol=1e-9)
    found = answers(model, rows)
    if model.link == "sorted":
        assert (np.diff(found["prediction"]) >= 0).all()
    if model.survival:
        assert (np.diff(found["survival"]) <= 0).all()
    if model.classes is not None and not model.is_multilabel:
        assert_allclose(found["probabilities"].sum(axis=1), 1)


def check_history(X, arguments):
    """A metric is shown, at the round that is kept, just what the model predicts for `eval_set`."""
    shown = []

    def metric(y, prediction, *_, **__):
        shown.append(np.array(prediction))
        return 0.0

    changes = {"eval_metric": ["loss", metric], "train_metrics": False, "refit": False}
    model = gbdt.train(X, **arguments | changes, n_jobs=1)
    rows = arguments["eval_set"]["X"]
    found = answers(model, rows)
    expected = found.get("probabilities", found["prediction"])
    n_earlier = arguments["init"].n_rounds if "init" in arguments else 0
    if model.n_rounds > n_earlier:
        kept = shown[model.n_rounds - len(model.history["validation_loss"]) - 1]
        if expected.shape[1:] == (2,):
            expected = expected[:, 1]
        if len(kept) < len(rows):  # Rows of weight 0 are left out.
            expected = expected[rows["sample_weight"] > 0]
        assert_allclose(kept, expected, atol=1e-9)


def check_cross_validation(X, arguments):
    result = gbdt.cross_validate(X, cv=2, **arguments, n_jobs=1)
    assert all(np.isfinite(scores).all() for scores in result.scores.values())
    for model, (train, test) in zip(result.models, result.splits, strict=True):
        training, tested = X.iloc[train], X.iloc[test]
        assert not set(train) & set(test)
        if "group" in arguments:
            assert not set(training["group"]) & set(tested["group"])
        if "time_column" in arguments:
            assert training["day"].max() < tested["day"].min()
        found, expected = result.predictions[test], answers(model, tested)
        if model.classes is not None and not model.is_multilabel:  # A fold may lack a class.
            found = found[:, np.isin(result.classes, model.classes)]
        assert_allclose(found, expected.get("probabilities", expected["prediction"]), atol=1e-12)


@pytest.mark.filterwarnings("ignore::UserWarning")  # Advice on the fit.
@pytest.mark.parametrize("seed", range(N_FRAME_CASES))
def test_any_combination_on_a_raw_frame(seed, tmp_path):
    X, rows, arguments = draw_case(seed)
    way = np.random.default_rng(seed).choice(["replay", "polars", "streamed"])
    if way == "streamed":
        arguments["split_search"] = "refined"
    try:
        model = gbdt.train(X, **arguments, n_jobs=1)
    except ValueError as error:
        if any(words in str(error) and needs <= {*arguments} for words, needs in REFUSALS.items()):
            return
        raise
    check_refitting(model, X, rows, arguments, tmp_path, way)
    check_serving(model, rows, tmp_path)
    check_explanations(model, rows)
    check_constraints(model, rows, arguments)
    # Several outputs may each keep their own rounds, and a ranking metric gets rows by query.
    if "eval_set" in arguments and arguments.get("loss") != "lambdarank" and model.n_outputs == 1:
        check_history(X, arguments)
    if seed % 3 == 0:
        check_cross_validation(X, arguments)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_model_with_pair_columns_continues_under_its_own_parameters():
    X = np.random.default_rng(0).normal(size=(1000, 3))
    y = X[:, 0] * X[:, 1]
    model = gbdt.train(X, y, learning_rate=0.5, n_jobs=1)
    assert model.schema.pairs
    assert gbdt.train(X, y, **model.parameters | {"init": model}).n_rounds >= model.n_rounds
