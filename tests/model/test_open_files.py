"""Saving to an open file, and loading from one."""

import gzip
import io
import tempfile
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gbdt

X = np.random.default_rng(0).normal(size=(60, 2))


@pytest.fixture(scope="module")
def model():
    return gbdt.train(X, X[:, 0], n_estimators=3)


class Trickle(io.RawIOBase):
    """An unbuffered file may take less than it is given."""

    content = b""

    def write(self, content):
        self.content += content[:100]
        return min(100, len(content))


def test_an_open_file_gets_the_bytes_that_a_path_does(model, tmp_path):
    model.save(tmp_path / "model.json")
    model.save(trickle := Trickle())
    assert trickle.content == (tmp_path / "model.json").read_bytes()
    file = io.BytesIO()
    file.write(b"header")
    model.save(file)
    file.seek(6)
    assert_array_equal(gbdt.load(file).predict(X), model.predict(X))
    assert file.getvalue() == b"header" + trickle.content


def test_estimators_in_archives(tmp_path):
    estimator = gbdt.GBDTRegressor(n_estimators=3).fit(X, X[:, 0])
    with zipfile.ZipFile(tmp_path / "models.zip", "w") as archive, archive.open("a", "w") as file:
        estimator.save(file)
    with zipfile.ZipFile(tmp_path / "models.zip") as archive, archive.open("a") as file:
        assert gbdt.GBDTRegressor.load(file).get_params() == estimator.get_params()
    with gzip.open(tmp_path / "model.gz", "wb") as file:
        estimator.save(file)
    with gzip.open(tmp_path / "model.gz") as file:
        assert_array_equal(gbdt.load(file).predict(X), estimator.predict(X))


@pytest.mark.parametrize("opened", [io.StringIO, lambda: tempfile.NamedTemporaryFile("w+")])  # noqa: SIM115
def test_text_mode_is_refused(model, opened):
    with opened() as file:
        with pytest.raises(TypeError, match=r"text mode.*'wb'"):
            model.save(file)
        with pytest.raises(TypeError, match=r"text mode.*'rb'"):
            gbdt.load(file)


def test_what_is_no_file_or_has_nothing_left(model):
    model.save(file := io.BytesIO())
    with pytest.raises(TypeError, match="BytesIO"):
        gbdt.load(file.getvalue())
    with pytest.raises(ValueError, match=r"seek\(0\)"):
        gbdt.load(file)
