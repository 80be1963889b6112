"""Awkward numbers, awkward tables and tiny data, from training through to a saved model."""

import copy
import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import TEXTBOOK, assert_same_trees
from scipy import sparse

import gbdt

STUMP = TEXTBOOK | {"n_estimators": 1, "learning_rate": 1.0, "max_depth": 1}
REGRESSION = ["squared_error", "absolute_error", "huber", "quantile"]
LOSSES = [*REGRESSION, "log_loss", "exponential"]
HUGE = np.finfo(float).max


def make_data(loss="squared_error", n=300):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    y = X[:, 0] + X[:, 1] ** 2 + 0.5 * rng.normal(size=n)
    return X, y if loss in REGRESSION else y > 1


@pytest.mark.parametrize("search", ["exact", "histogram"])
@pytest.mark.parametrize(
    "pair",
    [
        (1700000000, 1700000001),
        (1700000000.0, 1700000001.0),
        (0.0, 5e-324),
        (-5e-324, 0.0),
        (1.0, np.nextafter(1, 2)),
        (np.float32(1), np.nextafter(np.float32(1), np.float32(2))),
        (np.nextafter(HUGE, 0), HUGE),
        (-HUGE, HUGE),
        (HUGE, np.inf),
        (-np.inf, -HUGE),
        (-np.inf, np.inf),
    ],
    ids=str,
)
def test_any_two_values_are_separated(pair, search, tmp_path):
    X, y = np.array(pair * 5)[:, None], [0, 1] * 5
    gbdt.train(X, y, split_search=search, **STUMP).save(tmp_path / "model.json")
    model = gbdt.load(tmp_path / "model.json")
    assert float(pair[0]) <= model.trees.nodes["threshold"][0] < float(pair[1])
    assert_array_equal(model.predict(X), y)


def test_infinity_is_not_missing():
    X, y = np.array([[np.inf], [np.nan]] * 5), [0, 1] * 5
    assert_array_equal(gbdt.train(X, y, **STUMP).predict(X), y)


@pytest.mark.parametrize(("weight", "expected"), [([1, 1, 1], 0), ([1, 1, 5], 9)])
def test_a_new_nan_follows_the_heavier_child(weight, expected):
    model = gbdt.train([[0], [1], [2]], [0, 0, 9], sample_weight=weight, **STUMP)
    assert model.predict([[np.nan]]) == pytest.approx(expected)


@pytest.mark.parametrize(("scale", "shift"), [(1e-10, 0), (1e30, 0), (1, 1e9)])
@pytest.mark.parametrize("loss", REGRESSION)
def test_a_rescaled_target_gives_the_same_fit(loss, scale, shift):
    X, y = make_data()
    settings = {"loss": loss, "n_estimators": 30, "n_iter_no_change": 3}
    expected = gbdt.train(X, y, **settings).predict(X)
    model = gbdt.train(X, y * scale + shift, **settings)
    assert_allclose((model.predict(X) - shift) / scale, expected, atol=1e-4)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
def test_the_scale_of_the_weights_does_not_matter_by_default(loss):
    X, y = make_data(loss)
    for weight in (np.ones(len(y)), np.random.default_rng(1).uniform(0.5, 2, len(y))):
        expected = gbdt.train(X, y, loss=loss, sample_weight=weight).predict_raw(X)
        for scale in (1 / weight.sum(), 1e-10, 1e20):
            model = gbdt.train(X, y, loss=loss, sample_weight=weight * scale)
            assert_allclose(model.predict_raw(X), expected, atol=1e-8)


@pytest.mark.parametrize("loss", LOSSES)
def test_weights_drop_and_repeat_rows(loss):
    X, y = make_data(loss)
    weight = np.random.default_rng(1).integers(4, size=len(y))
    kept, settings = weight > 0, {"loss": loss, "n_estimators": 8}
    sampled = settings | {"subsample": 0.7, "early_stopping": True}
    assert_same_trees(
        gbdt.train(X, y, sample_weight=kept, **sampled), gbdt.train(X[kept], y[kept], **sampled)
    )
    settings |= TEXTBOOK | {"l2_regularization": 1.0}
    weighted = gbdt.train(X, y, sample_weight=weight, **settings)
    repeated = gbdt.train(X.repeat(weight, axis=0), y.repeat(weight), **settings)
    assert_allclose(weighted.predict_raw(X), repeated.predict_raw(X), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *[("sample_weight", w) for w in ([1, -1, 1], [1, np.nan, 1], [1, np.inf, 1], [0] * 3, [1])],
        *[("y", y) for y in ([1, np.nan, 2], [1, np.inf, 2], [1, None, 2], [1, 2])],
        ("offset", [0, np.nan, 0]),
    ],
)
def test_bad_rows_are_refused_in_training_and_validation(name, values):
    good = {"X": [[0], [1], [2]], "y": [0, 1, 2], "sample_weight": [1] * 3, "offset": [0] * 3}
    with pytest.raises(ValueError, match=name):
        gbdt.train(**good | {name: values})
    with pytest.raises(ValueError, match=f"eval_set's {name}"):
        gbdt.train(**good, eval_set=good | {name: values})


def test_unsorted_and_duplicate_sparse_entries():
    rng = np.random.default_rng(0)
    entries = rng.integers(-3, 4, 800) / 2, rng.integers(6, size=800), np.arange(0, 801, 4)
    X, y = sparse.csr_array(entries, shape=(200, 6), copy=True), rng.normal(size=200)
    model = gbdt.train(X, y, n_estimators=5)
    assert_array_equal(X.indices, entries[1])
    assert_same_trees(model, gbdt.train(X.toarray(), y, n_estimators=5))
    assert_array_equal(model.predict(X), model.predict(X.toarray()))


STORAGE = {
    "float16": lambda X: X.astype(np.float16),
    "float32": lambda X: X.astype(np.float32),
    "big-endian": lambda X: X.astype(">f8"),
    "object": lambda X: np.where(np.isnan(X), None, X),
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "unaligned": lambda X: np.frombuffer(b"0" + X.tobytes(), offset=1).reshape(X.shape),
    "masked": lambda X: np.ma.array(np.nan_to_num(X), mask=np.isnan(X)),
    "nullable": lambda X: pd.DataFrame(X).astype("Int16"),
    "list": lambda X: X.tolist(),
}


@pytest.mark.parametrize("storage", STORAGE)
def test_any_storage_acts_as_float64(storage):
    X, y = make_data()
    X = np.where(X > 1.5, np.nan, np.rint(40 * X))
    X.flags.writeable = y.flags.writeable = False
    stored = STORAGE[storage](X)
    model, expected = (gbdt.train(table, y, n_estimators=3) for table in (stored, X))
    assert_same_trees(model, expected)
    assert_array_equal(model.predict(stored), expected.predict(X))


def test_defaults_learn_from_thirty_rows():
    X = np.arange(30.0)[:, None]
    y = X[:, 0] >= 15
    assert_array_equal(gbdt.train(X, y, loss="log_loss").predict(X), y)
    assert_allclose(gbdt.train(X, 10.0 * y).predict(X), 10.0 * y, atol=1)


@pytest.mark.parametrize("loss", REGRESSION)
def test_nothing_to_learn_gives_a_constant(loss):
    X, y = make_data()
    assert_allclose(gbdt.train(X[:1], [0.3], loss=loss).predict(X), 0.3)
    assert_allclose(gbdt.train(X, np.full(len(X), 0.1), loss=loss).predict(X), 0.1)
    for constant in (0.0, 3.0, np.nan):
        assert np.ptp(gbdt.train(np.full_like(X, constant), y, loss=loss).predict(X)) == 0


def test_a_class_of_one_row_fits_but_a_single_class_does_not():
    X, y = make_data("log_loss")
    labels = np.where(y, "yes", "no").astype(object)
    labels[7] = "rare"
    model = gbdt.train(X, labels, loss="log_loss", early_stopping=True)
    assert list(model.classes) == ["no", "rare", "yes"]
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    with pytest.raises(ValueError, match="class"):
        gbdt.train(X, np.ones(len(X)), loss="log_loss")
    with pytest.raises(ValueError, match="3 classes"):
        gbdt.train(X, labels, loss="exponential")


@pytest.mark.parametrize("loss", ["log_loss", "exponential"])
def test_separable_classes_stay_right_without_regularisation(loss):
    X, _ = make_data(n=60)
    settings = TEXTBOOK | {"learning_rate": 1.0, "n_estimators": 900}
    model = gbdt.train(X, X[:, 0] > 0, loss=loss, **settings)
    assert np.isfinite(model.predict_raw(X)).all()
    assert_array_equal(model.predict(X), X[:, 0] > 0)


def test_a_rare_class_does_not_make_log_loss_diverge():
    X, _ = make_data(n=2000)
    y = np.random.default_rng(1).random(2000) < 0.005
    settings = {"n_estimators": 30, "learning_rate": 0.5, "l2_regularization": 0.0}
    history = gbdt.train(X, y, loss="log_loss", eval_metric="loss", **settings).history
    assert history["train_loss"][-1] < 0.04  # The best constant scores about 0.03.


def test_quantiles_never_cross():
    X, y = make_data()
    model = gbdt.train(X, y, loss="quantile", quantile=[0.1, 0.5, 0.52, 0.9], n_estimators=30)
    assert (np.diff(model.predict(3 * X)) >= 0).all()
    assert_allclose((y[:, None] <= model.predict(X)).mean(axis=0), [0.1, 0.5, 0.52, 0.9], atol=0.1)


def test_an_offset_is_needed_again_after_loading(tmp_path):
    X, y = make_data()
    gbdt.train(X, y, offset=X[:, 2], n_estimators=3).save(tmp_path / "model.json")
    with pytest.raises(ValueError, match="offset"):
        gbdt.load(tmp_path / "model.json").predict(X)
    with pytest.raises(ValueError, match="offset"):
        gbdt.train(X, y, offset=X[:, 2], eval_set=(X, y))


@pytest.fixture(scope="module")
def raw():
    """Columns as lists with nulls, labels, and the model fitted on them through pandas."""
    choices = {
        '城市 "name"\n': ["Zürich", "東京", "", "nan"],
        "<b>flag</b>": [True, False],
        "when": [datetime.datetime(2024, month, 1) for month in (1, 5, 9)],
        "wait": [datetime.timedelta(hours=hours) for hours in (1, 30)],
        "price": [Decimal("1.25"), Decimal("7.50")],
        "count": [1, 2, 3],
    }
    rng, columns, signal = np.random.default_rng(0), {}, 0
    for name, values in choices.items():
        picks = rng.integers(len(values) + 1, size=500)
        columns[name] = [[*values, None][pick] for pick in picks]
        signal += picks % 2
    y = np.array(["<低>", 'a "b"', "1"])[np.digitize(signal, [2.5, 3.5])]
    return columns, y, fit_labels(pd.DataFrame(columns), y)


def fit_labels(X, y, **settings):
    return gbdt.train(X, y, loss="log_loss", n_estimators=8, **settings)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_raw_table_survives_training_and_every_kind_of_copy(raw, container, tmp_path):
    columns, y, expected = raw
    model = fit_labels(container(columns), y)
    assert_same_trees(model, expected)
    assert (model.feature_importances() > 0).all()
    model.save(tmp_path / "model.json")
    shuffled = container({"extra": list(range(500))} | dict(reversed(columns.items())))
    copies = gbdt.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))
    for other in (*copies, copy.deepcopy(model)):
        assert list(other.classes) == sorted(set(y))
        assert_array_equal(other.predict_raw(shuffled), expected.predict_raw(pd.DataFrame(columns)))


def test_eval_set_is_matched_by_name_and_value(raw):
    columns, y, _ = raw
    frame, city = pd.DataFrame(columns), next(iter(columns))
    other = frame.iloc[:, ::-1].assign(extra=1)
    other[city] = pd.Categorical(other[city].fillna("new"), ["new", "nan", "東京", "", "Zürich"])
    other["when"] = other["when"].dt.as_unit("s")
    other["count"] = other["count"].astype(object)
    expected = fit_labels(frame, y, eval_set=(frame, y)).history
    assert fit_labels(frame, y, eval_set=(other, y)).history == expected


def test_the_same_instants_in_another_zone():
    when = pd.date_range("2024-01-01", periods=100, freq="h", tz="UTC")
    model = gbdt.train(pd.DataFrame({"when": when}), np.arange(100), n_estimators=5)
    moved = pd.DataFrame({"when": when.tz_convert("Asia/Tokyo").as_unit("ms")})
    assert_array_equal(model.predict(moved), model.predict(pd.DataFrame({"when": when})))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda frame: frame.drop(columns="count"),
        lambda frame: pd.concat([frame, frame[["count"]]], axis=1),
        lambda frame: frame.assign(count="many"),
        lambda frame: np.zeros((len(frame), 2)),
        lambda frame: np.zeros(frame.shape),
    ],
    ids=["missing name", "repeated name", "changed kind", "wrong width", "codes for text"],
)
def test_a_table_that_differs_is_refused(raw, spoil):
    columns, y, model = raw
    frame = pd.DataFrame(columns)
    with pytest.raises((ValueError, TypeError), match=r"(?i)column"):
        model.predict(spoil(frame))
    with pytest.raises((ValueError, TypeError), match=r"(?i)column"):
        fit_labels(frame, y, eval_set=(spoil(frame), y))


def test_an_unknown_label_in_eval_set_is_refused():
    with pytest.raises(ValueError, match="eval_set"):
        fit_labels([[0], [1]], ["a", "b"], eval_set=([[0]], ["c"]))


def test_many_levels_and_large_codes(tmp_path):
    codes = np.append(np.arange(100_000), np.full(500, 10_000_000))[:, None]
    y = codes[:, 0] == 10_000_000
    settings = STUMP | {"min_samples_leaf": 20, "categorical_features": [0]}
    gbdt.train(codes, 1.0 * y, **settings).save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 3_000_000
    assert_allclose(gbdt.load(tmp_path / "model.json").predict(codes), y, atol=1e-9)
