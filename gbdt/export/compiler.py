"""All of a model but its trees, as `Value`s: the columns that trees read, and then the link."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.export import duckdb_text
from gbdt.export.among_words import read_among_words
from gbdt.export.inputs import Inputs
from gbdt.export.values import MISSING, Value, apply, combine, where
from gbdt.inference.ensemble import Ensemble
from gbdt.schema.derived import Derived
from gbdt.table.zones import DAY, Zone, offset_at
from gbdt.trees import Trees

_ERA = 146_097  # Days, after which the calendar repeats, and so does any rule for summer time.
_ZONE_DAYS = range(-62_091, 47_482 + _ERA)  # From 1800, until an era after 2100.
_FEWEST_RANKED = 256  # Fewer levels in all take less room than a look-up.


class Results(NamedTuple):
    """For a classifier with one label a row, ``prediction`` is the position of its class."""

    prediction: list[Value]
    probabilities: list[Value]


class Columns:
    """The encoded columns, each compiled when it is first asked for."""

    def __init__(self, model: Ensemble, target: str) -> None:
        self.schema, nodes = model.schema, model.trees.nodes
        thresholds = nodes["threshold"]  # Those of a boolean lie between 0 and 1.
        is_wide = np.isfinite(thresholds) & (np.abs(thresholds - 0.5) > 0.5)
        flags = set(range(self.schema.n_columns)) - set(nodes["column"][is_wide].tolist())
        self.inputs = Inputs(self.schema, target, flags)
        self._places = [(each, k) for each in self.schema.derived for k in range(len(each.names))]
        self._derive = cache(self._evaluate)

    def encoded(self, position: int) -> Value:
        if position < self.schema.n_columns:
            return self.inputs.encoded(position)
        derived, k = self._places[position - self.schema.n_columns]
        return self._derive(derived)[k].called(self.schema.encoded_label(position))

    def _evaluate(self, derived: Derived) -> list[Value]:
        if derived.constants.get("has_amounts"):
            return [read_among_words(self.inputs, derived)]
        if derived.kind in duckdb_text.READERS:
            return self._read_text(derived)
        if derived.kind == "codes":
            return [self._codes(derived.sources[0], **derived.constants)]
        operands = [
            self._derive(x)[0] if isinstance(x, Derived) else self.inputs.encoded(x)
            for x in derived.operands
        ]
        if derived.kind == "calendar":
            return self._calendar(operands[0], **derived.constants)
        return [_arithmetic(derived.kind, operands, derived.constants)]

    def _read_text(self, derived: Derived) -> list[Value]:
        [position], inputs = derived.sources, self.inputs
        if inputs.target != "duckdb":
            alike = [x.sources[0] for x in self.schema.derived if x.kind in duckdb_text.READERS]
            kinds = dict.fromkeys(map(self.schema.key, alike), "category")
            refit = f"fit with column_kinds={kinds} (or 'ignore')"
            remedy = f"Use to_sql(dialect='duckdb'), or {refit}."
            raise inputs.refuse(position, "is read by its words or fields", remedy)
        reader = duckdb_text.READERS[derived.kind]
        return reader(inputs.text(position), inputs.doubts, **derived.constants)

    def _codes(self, position: int, levels: NDArray[Any], has_numbers: bool) -> Value:
        number = self.inputs.encoded(position)
        words = {x: k for k, x in enumerate(levels) if isinstance(x, str)}
        numbers = {float(x): k for k, x in enumerate(levels) if has_numbers and x not in words}
        code = number.look_up(dict(numbers))
        if not words:
            return code
        return where(number.is_missing, self.inputs.text(position).look_up(dict(words)), code)

    def _calendar(self, seconds: Value, parts: tuple[str, ...], zone: Zone) -> list[Value]:
        size = where(seconds < 0, seconds * -1, seconds)
        self.inputs.doubts.append((size > 2.0**52) & (size < 9e18))  # Beyond float64's integers.
        shown = _on_clocks(apply("floor", where(size <= 2.0**52, seconds, MISSING)), zone)
        days = shown // DAY
        # Years start in March here, so that a leap day is the last of its year.
        of_era = (days + 719_468) % _ERA
        year = (of_era - of_era // 1460 + of_era // 36_524 - of_era // (_ERA - 1)) // 365
        day = of_era - (year * 365 + year // 4 - year // 100)
        month = (day * 5 + 2) // 153
        is_leap = (year % 4).equals(0) & ((year % 100 > 0) | year.equals(0))
        found = {
            "hour": (shown - days * DAY) // 3600,
            "weekday": (days + 3) % 7,
            "day of month": day - (month * 153 + 2) // 5 + 1,
            "month": (month + 2) % 12 + 1,
            "day of year": day + where(month < 10, where(is_leap, 61, 60), -305),
        }
        return [found[part] for part in parts]


def _arithmetic(kind: str, operands: list[Value], constants: dict[str, Any]) -> Value:
    x, y = operands[0], operands[-1]
    match kind:
        case "clip":
            return x.clip(constants["low"], constants["high"])
        case "centre":
            return x - float(constants["centre"])
        case "bucket":
            return x.bucket(list(map(float, constants["edges"])))
        case "product":
            return apply("defined", x * y)
        case "ratio":
            return apply("defined", where(y.equals(0), _over(x, constants["for_zero"]), x / y))
        case "sum":
            pairs = zip(operands, constants["weights"], strict=True)
            first, *others = (apply("defined", each * weight).fill(0) for each, weight in pairs)
            return apply("defined", sum(others, first))
    return _cross(operands, np.reshape(constants["levels"], (-1, len(operands))))


def _cross(operands: list[Value], cells: NDArray[Any]) -> Value:
    """The position of a row's cell. Numbering each operand's values makes one key of two."""
    if len(operands) == 1:
        return _position(operands[0], cells.ravel())
    (xs, i), (ys, j) = (np.unique(each, return_inverse=True) for each in cells.T)
    key = _position(operands[0], xs) * len(ys) + _position(operands[1], ys)
    return _position(key, i * len(ys) + j)


def _position(x: Value, keys: NDArray[Any]) -> Value:
    return x.look_up({float(key): k for k, key in enumerate(keys)})


def _over(x: Value, divisor: float | None) -> Value:
    """Overflows by multiplying with infinity, since PostgreSQL would raise an error."""
    if not divisor:
        return x * (MISSING if divisor is None else float("inf"))
    most = abs(divisor) * sys.float_info.max
    return where((x > most) | (x < -most), x * (divisor * float("inf")), x / divisor)


def _on_clocks(instant: Value, zone: Zone) -> Value:
    if isinstance(zone, int):
        return instant + zone if zone else instant
    edges, era = _clock_changes(zone), _ERA * DAY
    offsets = [offset_at(zone, edge) for edge in (*edges, _ZONE_DAYS[-1] * DAY)]
    start = _ZONE_DAYS.stop * DAY - era
    # The model gives a zone its last offset for good at the end of the year 9999.
    bounded = instant.clip(0, 2_932_890 * DAY)
    alike = where(instant < start, instant, (bounded - start) % era + start)
    return instant + alike.bucket(edges).take(offsets)


@cache
def _clock_changes(zone: str) -> list[int]:
    """The last second before each change."""
    edges, step = [], 2 * DAY  # No zone has changed twice within two days.
    instants = range(_ZONE_DAYS.start * DAY, _ZONE_DAYS.stop * DAY, step)
    offsets = np.array([offset_at(zone, instant) for instant in instants])
    for k in np.flatnonzero(np.diff(offsets)).tolist():
        low, high = instants[k], instants[k + 1]
        while low < (middle := (low + high) // 2):
            low, high = (middle, high) if offset_at(zone, middle) == offsets[k] else (low, middle)
        edges.append(low)
    return edges


def features(
    model: Ensemble, encoded: Callable[[int], Value], fewest_levels: float = 0
) -> tuple[list[Value], Trees]:
    """What the trees read, and the trees with their columns numbered to suit.

    Exports would repeat a list of levels for every split. So in a column of ``fewest_levels``, a
    much-used list becomes a feature, the level's rank, which splits compare with a threshold.
    """
    trees, n_encoded = model.trees, model.schema.n_encoded
    nodes, lists = trees.nodes.copy(), trees.level_lists()
    n_written, added = np.bincount(lists.used, nodes["n_levels"][lists.splits]), list[Value]()
    for k in np.flatnonzero(n_written >= _FEWEST_RANKED):
        column, splits = int(lists.columns[k]), lists.splits[lists.used == k]
        n_levels = len(model.schema.encoded_levels[column])
        if not fewest_levels <= n_levels <= n_written[k] / 2:
            continue
        sizes, which = np.unique(nodes["n_levels"][splits], return_inverse=True)
        ranks = np.full(n_levels, len(sizes))  # A rank counts the sets that lack the level.
        listed = trees.levels[lists.firsts[k] :][: sizes[-1]]
        np.minimum.at(ranks, listed, sizes.searchsorted(np.arange(sizes[-1]), side="right"))
        # Listed levels go right if missing values go left, so those splits read minus the rank.
        goes_right = nodes["missing_left"][splits] == 1
        for sign, uses in ((1, ~goes_right), (-1, goes_right)):
            if uses.any():
                nodes["threshold"][splits[uses]] = sign * (which[uses] + 0.5)
                nodes["column"][splits[uses]] = n_encoded + len(added)
                added.append(encoded(column).take((sign * ranks).tolist()))
        nodes["n_levels"][splits] = 0
    for column in np.unique(lists.columns).tolist():  # No feature is both compared and listed.
        is_compared = (nodes["column"] == column) & (nodes["n_levels"] == 0)
        nodes["column"][is_compared] = n_encoded + len(added)
        added.append(encoded(column))
    is_split = nodes["column"] >= 0
    used, nodes["column"][is_split] = np.unique(nodes["column"][is_split], return_inverse=True)
    values = [encoded(j) if j < n_encoded else added[j - n_encoded] for j in used.tolist()]
    return values, replace(trees, nodes=nodes)


def results(model: Ensemble, raw: list[Value]) -> Results:
    if model.classes is None:
        return Results(_link(model.link, raw), [])
    if model.is_multilabel:
        return Results([where(x > 0, 1, 0) for x in raw], _link(model.link, raw))
    if model.threshold is not None:
        lead = raw[1] - raw[0] if len(raw) == 2 else raw[0]
        best = where(lead > model.raw_threshold, 1, 0)
    else:  # The first class wins a tie.
        top = combine("max", raw)
        best = combine("min", [where(x < top, len(raw), k) for k, x in enumerate(raw)])
    if len(raw) > 1:
        return Results([best], _link(model.link, raw))
    # Unlike 1 - p, the mirrored link keeps the digits of a tiny probability.
    mirrored = apply("-", float(model.link == "shares"), raw[0])
    return Results([best], _link(model.link, [mirrored, *raw]))


def labels(classes: NDArray[Any]) -> NDArray[Any]:
    """Numbers and booleans as they are, and any other label as its text."""
    if classes.dtype.kind == "O" and set(map(type, classes)) in ({int}, {float}, {bool}):
        classes = np.array(classes.tolist())
    if classes.dtype.kind in "biuf":
        return classes.astype({"b": "?", "i": "i8", "u": "u8", "f": "f8"}[classes.dtype.kind])
    return np.array(list(map(str, classes)), object)


def _link(link: str, raw: list[Value]) -> list[Value]:
    match link:
        case "identity":
            return raw
        case "exp":
            return [apply("exp", x) for x in raw]
        case "logistic" | "half_logistic":
            slope = -1 if link == "logistic" else -2
            return [apply("/", 1, apply("exp", x * slope) + 1) for x in raw]
        case "sorted":
            raw = raw.copy()
            for i, j in _sorting_network(len(raw)):
                raw[i], raw[j] = apply("min", raw[i], raw[j]), apply("max", raw[i], raw[j])
            return raw
        case "softmax":
            top = combine("max", raw)
            shares = [apply("exp", x - top) for x in raw]
        case "shares":
            shares = [x.clip(1e-15, 1 - 1e-15) for x in raw]
        case _:
            raise ValueError(f"The link {link!r} cannot be exported.")
    total = combine("+", shares)
    return [share / total for share in shares] if len(shares) > 1 else shares


def _sorting_network(n: int) -> Iterator[tuple[int, int]]:
    """The pairs of Batcher's odd-even merge sort."""
    for level in range((n - 1).bit_length()):
        run = 2**level
        for gap in (run >> k for k in range(level + 1)):
            for i in range(gap % run, n - gap):
                if (i - gap % run) // gap % 2 == 0 and i // (2 * run) == (i + gap) // (2 * run):
                    yield i, i + gap
