"""A change to a column is found and named, luck is not, and the profile keeps no row."""

import io
import json
import pickle
import random
from contextlib import suppress
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from fuzzing import damage

import gbdt
from gbdt.table import stored

pytestmark = pytest.mark.filterwarnings("error")


def draw(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.normal(50, 10, n_rows),
            "debt": rng.lognormal(size=n_rows),
            "visits": np.where(rng.random(n_rows) < 0.1, np.nan, rng.poisson(2, n_rows)),
            "arrears": rng.choice(["no", "yes"], n_rows, p=[0.7, 0.3]),
            "shop": [f"s{k}" for k in rng.zipf(1.5, n_rows)],
            "size": pd.Categorical.from_codes(rng.integers(3, size=n_rows), list("SML"), True),
            "when": pd.to_datetime(rng.integers(1.6e9, 1.7e9, n_rows), unit="s"),
        }
    )
    y = X.age / 10 + np.log(X.debt) + X.visits.fillna(0) / 2 + X["size"].cat.codes + X.when.dt.year
    return X, y + (X.arrears == "yes") + (X.shop == "s1") + rng.normal(size=n_rows)


def fit(X, y, **settings):
    return gbdt.train(X, y, **{"n_estimators": 20, "n_jobs": 1} | settings)


def saved(model):
    model.save(file := io.BytesIO())
    return file.getvalue()


def found(model, X, **arguments):
    return [(each.column, each.kind) for each in model.evaluate(X, **arguments).findings]


@pytest.fixture(scope="module")
def model():
    return gbdt.load(io.BytesIO(saved(fit(*draw(3000, 0)))))


@pytest.mark.parametrize(
    ("column", "change", "kind", "words"),
    [
        ("age", lambda x: 50 + (x - 50) / 3, "drift", "in training"),
        ("age", lambda x: x + 100, "out of range", "100% of values"),
        ("age", lambda x: x.mask(x.index == 3, -1e9), "out of range", "farthest is -1000000000"),
        ("age", lambda x: x.mask(x.index < 90, np.inf), "out of range", "farthest is inf"),
        ("age", lambda x: None, "gaps", "100% of rows are missing, against 0%"),
        ("debt", lambda x: x.mask(x.index < 50), "gaps", "5% of rows"),
        ("visits", lambda x: x.fillna(2), "gaps", "0% of rows"),
        ("arrears", lambda x: x.replace("yes", "Y"), "unseen levels", "such as 'Y'"),
        ("arrears", lambda x: x.mask(x.index == 3, "Y"), "unseen levels", "0.1% of values"),
        ("arrears", lambda x: x.mask(x.index < 300, ""), "gaps", "30% of rows"),
        ("arrears", lambda x: "yes", "drift", "against"),
        ("shop", lambda x: "new " + x, "unseen levels", "'new s1'"),
        ("size", lambda x: "L", "drift", "100% of values are 'L'"),
        ("when", lambda x: x + pd.Timedelta(days=2000), "out of range", "2020-"),
        ("when", lambda x: x.dt.tz_localize("Asia/Tokyo"), "reading", "zone"),
    ],
)
def test_a_change_is_found_in_its_column_alone(model, column, change, kind, words):
    X = draw(1000, 1)[0]
    (finding,) = model.evaluate(X.assign(**{column: change(X[column])})).findings
    assert (finding.column, finding.kind) == (column, kind)
    assert words in finding.message


def test_an_unseen_level_held_by_many_equal_objects_is_no_gap(model):
    X = draw(1000, 1)[0]
    copies = pd.Series(["".join(["Y", "es!"]) for _ in X.index], dtype=object)
    (finding,) = model.evaluate(X.assign(arrears=copies)).findings
    assert finding.kind == "unseen levels"
    assert "100% of values" in finding.message


def test_the_luck_of_the_commonest_levels_is_no_drift():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        state = rng.permutation(816) % 51
        X = pd.DataFrame({"state": [f"s{k}" for k in state]})
        model = fit(X[:600], rng.normal(size=51)[state[:600]], n_estimators=5)
        assert found(model, X[600:]) == []
    assert found(model, X.assign(state=model.schema.levels[0][-1])) == [("state", "drift")]


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("arrears", lambda x: x.replace("yes", "Y"), r"missing or unseen \(such as 'Y'\)"),
        ("arrears", lambda x: "Y", "unseen by the model"),
        ("arrears", lambda x: None, "100% of rows are missing, against 0%"),
        ("visits", lambda x: None, "100% of rows are missing"),
        ("when", lambda x: x.mask(x.index % 2 == 0), "of rows are missing"),
    ],
)
def test_predict_warns_once_of_a_column_that_lost_its_values(model, column, change, words):
    X = draw(300, 1)[0]
    model.predict(X)
    model.predict(X.assign(**{column: X[column].mask(X.index < 15)}))
    with pytest.warns(UserWarning, match=f"'{column}'.*{words}") as caught:
        model.predict(X.assign(**{column: change(X[column])}))
    assert [each.filename for each in caught] == [__file__]


def test_one_request_with_an_unseen_level(model):
    row = draw(1, 1)[0].iloc[0].to_dict()
    assert found(model, row) == []
    assert found(model, row | {"arrears": "Y"}) == [("arrears", "unseen levels")]


@pytest.mark.parametrize("n_fitted", [25, 200, 5000])
def test_a_random_split_has_no_findings(n_fitted):
    model = fit(*draw(n_fitted, n_fitted))
    for seed, n_rows in enumerate([1, 7, 40, 300, 2000, 110_000]):
        assert found(model, draw(n_rows, seed)[0]) == []


def test_the_rows_of_a_group_are_not_so_many_witnesses(model):
    group = np.arange(5).repeat(200)
    X = draw(5, 1)[0].iloc[group]
    assert found(model, X) != []
    assert found(model, X, group=group) == []
    assert found(fit(*draw(3000, 0), group=np.arange(3000) % 4), X) == []


def test_rows_without_weight_are_not_compared(model):
    X = draw(1000, 1)[0]
    X.loc[:300, "age"] = np.nan
    assert found(model, X, sample_weight=X.age.notna()) == []


def test_free_text_that_goes_missing():
    rng = np.random.default_rng(0)
    words = rng.choice(["good", "bad", *(f"w{k}" for k in range(30))], (600, 9))
    X = pd.DataFrame({"note": list(map(" ".join, words)), "x": rng.normal(size=600)})
    model = fit(X, (words == "good").sum(axis=1) + X.x)
    assert found(model, X) == []
    assert found(model, X.assign(note=None)) == [("note", "gaps")]


def test_a_wide_sparse_table_keeps_a_bounded_profile():
    X = scipy.sparse.random(2000, 600, 0.05, "csr", random_state=0)
    model = fit(X, np.asarray(X.sum(axis=1)).ravel(), n_estimators=60)
    assert len(model.profile.columns) == 200
    assert found(model, X) == []
    leader = model.profile.columns[0].position
    assert found(model, X.multiply(np.where(np.arange(600) == leader, -1, 1))) == [
        (f"x{leader}", "out of range")
    ]


def test_a_model_without_a_profile_still_reports_what_predict_would(model):
    old, X = pickle.loads(pickle.dumps(model)), draw(100, 1)[0]
    assert old.profile == model.profile
    old.profile = None
    assert found(old, X.assign(arrears="Y", age=None)) == [("arrears", "reading")]


def test_streaming_and_threads_change_nothing(model, tmp_path, monkeypatch):
    (X, y), (new, y_new) = draw(3000, 0), draw(500, 1)
    new = new.assign(arrears="Y", y=y_new)
    X.assign(y=y).to_parquet(tmp_path / "old.parquet")
    new.to_parquet(tmp_path / "new.parquet")
    monkeypatch.setattr(stored, "MOST_HELD_VALUES", 0)
    assert (
        fit(tmp_path / "old.parquet", "y", split_search="exact", n_jobs=2).profile == model.profile
    )
    assert repr(model.evaluate(tmp_path / "new.parquet", "y")) == repr(model.evaluate(new, "y"))


@pytest.mark.parametrize("n_rows", [5, 19, 20, 45, 3000])
def test_the_profile_holds_no_value_of_a_single_row(n_rows):
    rng = np.random.default_rng(n_rows)
    X = pd.DataFrame({"pay": rng.uniform(2e4, 9e4, n_rows), "rare": np.nan, "unused": 731.0})
    X.loc[:3, "rare"] = rng.uniform(size=4)
    model = fit(X, X.pay / 2e4 + X.rare.notna() + rng.normal(size=n_rows), min_samples_leaf=1)
    assert (model.profile is None) == (n_rows < 20)
    for column in model.profile.columns if model.profile else ():
        assert not np.isin(column.marks, X).any()
        assert all(mark % 100 == 0 for mark in column.marks)


def test_a_damaged_profile_is_refused_or_works(model):
    rng, document, n_loaded = random.Random(0), json.loads(saved(model)), 0
    X, profile = draw(60, 1)[0].assign(debt=-1.0, arrears="Y"), document["profile"]
    for _ in range(150):
        wrapped = json.dumps({"trees": profile, "schema": profile})
        with suppress(json.JSONDecodeError):
            document["profile"] = json.loads(damage(wrapped, rng)).get("trees")
        try:
            damaged = gbdt.load(io.BytesIO(json.dumps(document).encode()))
        except ValueError:
            continue
        n_loaded += 1
        assert "60 rows" in damaged.evaluate(X)._repr_html_()
    assert 0 < n_loaded < 140


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text_and_styles_stay_inside(tmp_path):
    name, level, label = "<script>a()</script>$x$", '"><img src=x>猫', "<b>\x1b[2Jyes"
    X, y = draw(600, 0)
    X, y = X.rename(columns={"arrears": name}), np.where(y > y.median(), label, "0")
    evaluation = fit(X, y, loss="log_loss").evaluate(X.replace({name: {"yes": level}}), y)
    evaluation.to_html(tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text(encoding="ascii"))
    assert name in page.text
    assert level in page.text
    assert not page.tags & {"script", "img", "b"}
    assert "src" not in page.attributes
    assert "\x1b" not in repr(evaluation) + page.text
    style = evaluation._repr_html_().partition("<style>")[2].partition("</style>")[0]
    rules = [rule.partition("{")[0] for rule in style.partition("*/")[2].split("}")[:-1]]
    assert {each.split()[0] for rule in rules for each in rule.split(",")} == {".gbdt-review"}
