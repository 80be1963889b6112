"""Numbers, dates and text, well and badly spelled, against Python's own parsers."""

import math
import random
import unicodedata
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from fuzzing import ODD_CHARACTERS, each_seed, garble
from numpy.testing import assert_array_equal

import gbdt
from gbdt.schema.derived.builders import text_scores
from gbdt.schema.derived.readers import TextReader
from gbdt.schema.schema import Schema
from gbdt.schema.spelling import FORMATS, parse_all, parser
from gbdt.table.levels import fold

pytestmark = pytest.mark.filterwarnings("ignore:.*he column")  # Of guesses and stray words.

SWAP = str.maketrans(",.", ".,")
DAYS = {
    "iso": ["%Y-%m-%d", "%Y/%m/%d", "%d %B %Y", "%a, %b %d, %Y", "%d-%b-%y", "%Y年%m月%d日"],
    "month first": ["%m/%d/%Y", "%m-%d-%y", "%Y-%m-%d"],
    "day first": ["%d.%m.%Y", "%d/%m/%y"],
    "year first": ["%y-%m-%d"],
}
TIMES = ["", " %H:%M", "T%H:%M:%S", " %I:%M:%S %p", " %H:%M:%S.%f%z", " %H:%M %z"]
WORDS = ["good", "bad", "not", "the", "Größe", "猫が好き", "!", "😀", "ﬁne"]


def a_number(rng, form):
    """A text, and what it means."""
    plain = f"{rng.uniform(0, 10) * 10 ** rng.randint(-3, 12):.{rng.randrange(6)}f}"
    whole, point, decimals = plain.partition(".")
    gap = rng.choice(["", " ", "'", *([","] if "," in form else [])])
    digits = f"{int(whole):,}".replace(",", gap) + point + decimals
    if rng.random() < 0.2:
        digits = plain = repr(rng.random() * 10.0 ** rng.randint(-320, 308))
    digits = digits.translate(SWAP) if form == "1.234,5" else digits
    around = rng.choice(["{}", "+{}", " {} ", "${}", "{} €", "-{}", "{}-", "({})", "-CHF {}"])
    return around.format(digits), float(plain) * (-1 if set(around) & set("-(") else 1)


def a_date(rng, form):
    zone = timezone(timedelta(minutes=15 * rng.randint(-48, 56)))
    moment = datetime.fromtimestamp(rng.uniform(0, 4e9), zone) - timedelta(rng.choice([0, 3e5]))
    pattern = rng.choice(DAYS[form]) + rng.choice(TIMES)
    text = moment.strftime(pattern)
    try:
        read = datetime.strptime(text, pattern)
    except ValueError:  # February 29th, in the wrong century.
        return text, math.nan
    return rng.choice(["{}", "{}", " {}", "{} "]).format(text), read.replace(
        tzinfo=read.tzinfo or UTC
    ).timestamp()


def a_duration(rng, _form):
    span = timedelta(rng.choice([0, 1, -3, 400]), rng.randrange(86400), rng.choice([0, 1, 250_000]))
    return str(span), span.total_seconds()


def a_text(rng, _form):
    return " ".join(rng.choices(WORDS, k=rng.randrange(12))), None


MAKERS = {"number": a_number, "datetime": a_date, "duration": a_duration}
CASES = [(MAKERS[kind], form) for kind, forms in FORMATS.items() for form in forms]


@each_seed
@pytest.mark.parametrize(("make", "form"), CASES)
def test_each_spelling_means_what_python_says(make, form, seed):
    rng = random.Random(seed)
    texts, expected = zip(*(make(rng, form) for _ in range(500)), strict=True)
    tolerance = 0 if make is a_number else 1e-5
    found = parse_all(texts, form).numbers
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def by_python(text, form):
    """None where Python reads nothing, and so has no opinion."""
    try:
        if form == "1234.5":
            return float(text)
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        return None


@each_seed
@pytest.mark.parametrize(("make", "form"), CASES)
def test_garbled_text_is_unread_or_read_as_python_does(make, form, seed):
    rng = random.Random(seed)
    texts = [garble(make(rng, form)[0], rng) for _ in range(2000)]
    found = list(map(parser(form), texts))
    assert_array_equal(parse_all(texts, form).numbers, found)
    assert 20 < np.isnan(found).sum() < 1980
    for text, number in zip(texts, found, strict=True):
        if form in ("1234.5", "iso") and not math.isnan(number):
            expected = by_python(text, form)
            assert expected is None or number == pytest.approx(expected, rel=1e-15), text


@pytest.mark.parametrize("text", ["-$-5-", "--5", "-5-", "(5", "(-5)", "+$-5"])
def test_a_number_has_one_sign(text):
    assert math.isnan(parser("1234.5")(text))


def encoded(schema, X):
    """The encoded rows, or None if they are refused by the column's name."""
    try:
        table = schema.encode(X)
    except ValueError as error:
        if "'x'" not in str(error):
            raise
        return None
    return np.column_stack([table.column(j) for j in range(schema.n_encoded)])


@each_seed
@pytest.mark.parametrize("n_garbled", [0, 5, 60])
@pytest.mark.parametrize(("make", "form"), [*CASES, (a_text, "text"), (a_text, "category")])
def test_a_batch_is_read_as_its_rows_are(make, form, n_garbled, seed):
    rng = random.Random(f"{form} {n_garbled} {seed}")
    texts = [make(rng, form)[0] for _ in range(100)]
    texts[:n_garbled] = [garble(text, rng) for text in texts[:n_garbled]]
    declared = {"x": form} if make is a_text or not n_garbled else None
    texts = [text for text in texts if not declared or "29" not in text]
    schema, table = Schema.learn({"x": texts}, column_kinds=declared)
    if form == "text":
        weights = np.array([[10, 5], [6, -9], [10, 7]], np.int16)
        schema = schema.with_derived([text_scores(0, ("fine", "not good", "猫が"), weights)])
    assert_array_equal(encoded(schema, {"x": texts})[:, 0], table.column(0))
    later = texts[:20] + [garble(text, rng) for text in texts] + ODD_CHARACTERS
    rows = {text: encoded(schema, {"x": text}) for text in later}
    for text in [text for text, row in rows.items() if row is None][:10]:
        assert encoded(schema, {"x": [texts[-1], text]}) is None
    read = [text for text, row in rows.items() if row is not None]
    assert_array_equal(encoded(schema, {"x": read}), np.vstack([rows[text] for text in read]))


@each_seed
@pytest.mark.parametrize("kind", ["text", "category"])
def test_a_model_of_garbled_text_survives_its_file(kind, seed, tmp_path):
    rng = random.Random(seed)
    phrases = [garble(garble(a_text(rng, kind)[0], rng), rng) for _ in range(40)]
    texts = [" ".join(rng.choices(phrases, k=2 if kind == "text" else 1)) for _ in range(600)]
    X, y = {"x": texts}, np.array([text.count("good") for text in texts], float)
    model = gbdt.train(X, y, column_kinds={"x": kind}, n_estimators=30, min_samples_leaf=2)
    assert np.corrcoef(model.predict(X), y)[0, 1] > 0.7
    model.save(tmp_path / "model.json")
    assert_array_equal(gbdt.load(tmp_path / "model.json").predict(X), model.predict(X))
    assert repr(model.summary()).encode()


@each_seed
def test_folding_is_that_of_unicode(seed):
    rng = random.Random(seed)
    for _ in range(300):
        text = "".join(rng.choices(ODD_CHARACTERS + WORDS, k=rng.choice([1, 5, 400])))
        once = unicodedata.normalize("NFKC", text).casefold()
        assert fold(text) == unicodedata.normalize("NFKC", once).strip()


@pytest.mark.parametrize(
    "piece", ["1", "1,", "123 ", "0", " ", ":00", "a", "mon", "\0", "\ufdfa", "\u0301\u0323\uff9e"]
)
def test_a_huge_cell_is_read_in_linear_time(piece):
    # Anything quadratic would take minutes.
    rng, huge = random.Random(0), "1" + piece * (300_000 // len(piece))
    for make, form in [CASES[1], CASES[5], CASES[-1]]:
        texts = [make(rng, form)[0] for _ in range(60)]
        schema = Schema.learn({"x": [*texts, huge]})[0]
        assert_array_equal(encoded(schema, {"x": huge})[0], encoded(schema, {"x": [huge, None]})[0])
    labels = Schema.learn({"x": ["a", "b"] * 9})[0]
    assert np.isnan(encoded(labels, {"x": huge}))
    assert TextReader()([huge], [math.nan])[0, 0] >= 1
