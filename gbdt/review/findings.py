"""How some rows differ from the training rows.

Each finding is about a kind of row whose share has changed by more than luck, and enough to matter.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from gbdt.explain.summary import printable
from gbdt.review.profile import HUGE, MOST_BINS, PROBED_ROWS, ColumnProfile, Profile, presence, show
from gbdt.runtime.arrays import Doubles, Floats
from gbdt.schema.columns import Column
from gbdt.schema.schema import Schema
from gbdt.table.levels import is_gap
from gbdt.table.table import Table
from gbdt.table.vectors import Vector

FALSE_ALARMS = 0.01  # At most, for a whole table that is like the training rows.
LARGE_CHANGE, SMALL_CHANGE = 0.1, 0.005  # Of a share. A small one must double it, or halve it.
WATCHED_COLUMNS = 20  # At predict.

Bar = tuple[str, float, float]  # Some rows, their share in training, and their share now.


@dataclass(frozen=True)
class Finding:
    """``kind`` is "drift", "unseen levels", "gaps", "out of range" or "reading"."""

    column: str
    kind: str
    message: str
    bars: list[Bar] = field(default_factory=list, repr=False)  # The column, then and now.

    def __str__(self) -> str:
        return f"{printable(self.column)}: {self.message}"


@dataclass(frozen=True)
class _Test:
    """The likelihood-ratio test of two shares, which holds for rare rows too."""

    n_before: float
    n_now: float
    n_tried: int

    def among(self, before: float, now: float) -> "_Test":
        return _Test(self.n_before * before, self.n_now * now, self.n_tried)

    def differs(self, before: float, now: float, *, is_fault: bool = True) -> bool:
        has_doubled = is_fault and abs(now - before) > max(min(before, now), SMALL_CHANGE)
        if not (has_doubled or abs(now - before) >= LARGE_CHANGE) or not self.n_before * self.n_now:
            return False
        sides = [(self.n_before, before), (self.n_now, now)]
        pooled = sum(n * share for n, share in sides) / (self.n_before + self.n_now)
        evidence = sum(n * (_entropy(pooled) - _entropy(share)) for n, share in sides)
        return evidence > math.log(self.n_tried / FALSE_ALARMS)


def _entropy(share: float) -> float:
    return -sum(p * math.log(p) for p in (share, 1 - share) if p > 0)


def compare(
    schema: Schema,
    profile: Profile | None,
    table: Table,
    read: Callable[[int], Vector],
    n_independent: int,
) -> list[Finding]:
    """``read`` gives a column of the encoded ``table`` as the user gave it."""
    findings, columns = [], profile.columns if profile else []
    test = _Test(profile.n_rows if profile else 0, n_independent, len(columns) * MOST_BINS)
    for before in columns:
        j, column = before.position, schema.column(before.position)
        values = presence(read(j)) if column.kind == "text" else table.column(j)
        is_lost = column.levels is not None and np.isnan(values).any()
        unseen = _unseen(read(j), values) if is_lost else Counter()
        bars, found = _compare(column, before, values.astype(np.float64), unseen, test)
        findings += [Finding(schema.label(j), *each, bars) for each in found]
    # Whatever else `predict` would warn of.
    named = {each.column for each in findings if each.kind in ("unseen levels", "gaps")}
    for j in sorted(schema.readings.keys() | schema.levels.keys()):
        column, values = schema.column(j), table.column(j)
        may_doubt = any(column.zoning) or (schema.label(j) not in named and np.isnan(values).any())
        if may_doubt and (doubt := column.doubt(read(j), values)):
            findings.append(Finding(schema.label(j), "reading", doubt))
    return findings


def lost_values(
    schema: Schema, profile: Profile, table: Table, read: Callable[[int], Vector]
) -> Iterator[str]:
    """A warning for each leading column in which far more values count as missing than at fit."""
    step = 1 + table.n_rows // PROBED_ROWS
    test = _Test(profile.n_rows, table.n_rows // step, WATCHED_COLUMNS)
    for j, missing, unknown, *_ in profile.columns[:WATCHED_COLUMNS]:
        column, values = schema.column(j), table.column(j)
        usual, is_lost = missing + (1 - missing) * unknown, np.isnan(values[::step])
        share = int(np.count_nonzero(is_lost)) / len(is_lost)
        if column.kind == "text" or share < 2 * usual + LARGE_CHANGE:
            continue
        # If the column has a doubt, encoding has warned of it.
        if test.differs(usual, share) and not column.doubt(vector := read(j), values):
            unseen = _unseen(vector, values) if column.levels is not None else None
            what = f"missing or unseen (such as {_commonest(unseen)})" if unseen else "missing"
            yield (
                f"In the column {schema.key(j)!r}, {_against(f'of rows are {what}', usual, share)} "
                "Check that it is filled and spelled as it was at fit."
            )


def _unseen(vector: Vector, values: Floats) -> Counter[object]:
    """The rows of each level that the model does not know."""
    coded = vector.coded()
    codes, counts = np.unique(coded.codes[np.isnan(values) & ~coded.missing()], return_counts=True)
    unseen = Counter[object]()
    for code, count in zip(codes.tolist(), counts.tolist(), strict=True):
        if not is_gap(level := coded.levels[code]):
            unseen[level] += count  # Two codes may stand for one level.
    return unseen


def _commonest(unseen: Counter[object]) -> str:
    return ", ".join(f"'{printable(level)}'" for level, _ in unseen.most_common(3))


def _compare(
    column: Column, before: ColumnProfile, values: Doubles, unseen: Counter[object], test: _Test
) -> tuple[list[Bar], list[tuple[str, str]]]:
    """The picture of a column, and the kind and the message of each finding."""
    known, found = values[~np.isnan(values)].clip(-HUGE, HUGE), []
    n_values = len(known) + unseen.total()
    missing, bars = 1 - n_values / len(values), list[Bar]()
    if test.differs(before.missing, missing):
        found.append(("gaps", _against("of rows are missing", before.missing, missing)))
    if n_values and before.unknown < 1 and (before.marks or column.levels is not None):
        test = test.among(1 - before.missing, 1 - missing)
        if column.levels is None:
            bars, cuts, strange, fault = _of_numbers(column, before, known, test)
        else:
            bars, cuts, strange, fault = _of_levels(column, before, known, unseen, test)
        found += fault
        # Unseen or far values shift the other shares too, and that is no news.
        changed = [cut for cut in cuts if abs(cut[2] - cut[1]) > 1.5 * strange * bool(fault)]
        if changed := [cut for cut in changed if test.differs(*cut[1:], is_fault=False)]:
            words, then, now = max(changed, key=lambda cut: abs(cut[2] - cut[1]))
            found.append(("drift", _against(f"of values are {words}", then, now)))
    bars = [(name, then * (1 - before.missing), now * (1 - missing)) for name, then, now in bars]
    return [bar for bar in [*bars, ("missing", before.missing, missing)] if any(bar[1:])], found


def _of_numbers(
    column: Column, before: ColumnProfile, known: Doubles, test: _Test
) -> tuple[list[Bar], list[Bar], float, list[tuple[str, str]]]:
    """The bars; the cuts that may have drifted; the share of strange values, and any finding."""
    edges, names, ascending = before.marks, show(column, before.marks), np.sort(known)
    up_to = (ascending.searchsorted(edges, "right") / len(known)).tolist()
    below, above = int(ascending.searchsorted(edges[0])) / len(known), 1 - up_to[-1]
    labels = [names[0], *(f"up to {name}" for name in names[1:])]
    bars = [*zip(labels, before.shares, np.diff([below, *up_to]).tolist(), strict=True)]
    bars = [(f"below {names[0]}", 0.0, below), *bars, (f"above {names[-1]}", 0.0, above)]
    cuts = [
        (f"up to {name}", then, now) if now > then else (f"above {name}", 1 - then, 1 - now)
        for name, then, now in zip(names, np.cumsum(before.shares).clip(0, 1), up_to, strict=True)
    ]
    # Even a tail as heavy as Cauchy's seldom takes one value so many ranges away.
    reach = (edges[-1] - edges[0]) * (1 + test.n_now / max(test.n_before, 1)) * 10 / FALSE_ALARMS
    excess, farthest = max(
        (edges[0] - known.min(), known.min()), (known.max() - edges[-1], known.max())
    )
    if not (test.differs(0.0, below + above) or 0 < reach < excess):
        return bars, cuts, below + above, []
    message = (
        f"{percent(below + above)} of values are outside the range of the training sample, "
        f"about {names[0]} to {names[-1]}. The farthest is {show(column, [farthest])[0]}."
    )
    return bars, cuts, below + above, [("out of range", message)]


def _of_levels(
    column: Column, before: ColumnProfile, known: Doubles, unseen: Counter[object], test: _Test
) -> tuple[list[Bar], list[Bar], float, list[tuple[str, str]]]:
    """As `_of_numbers`."""
    n_values = len(known) + unseen.total()
    shares = [int(np.count_nonzero(known == code)) / n_values for code in before.marks]
    cuts = [*zip(show(column, before.marks), before.shares, shares, strict=True)]
    strange, rest = 1 - len(known) / n_values, 1 - sum(before.shares) - before.unknown
    rest_now = 1 - sum(shares) - strange
    others = ("other levels", max(round(rest, 3), 0.0), max(round(rest_now, 9), 0.0))
    bars = [*cuts, others, ("unseen", before.unknown, strange)]
    # The commonest levels were partly the luckiest, so the others were bound to gain on them.
    luck = 2 * sum(math.sqrt(share / max(test.n_before, 1)) for share in before.shares)
    most = np.bincount(known[~np.isin(known, before.marks)].astype(np.intp)).max(initial=0)
    has_risen = most / n_values >= min(before.shares, default=0) + LARGE_CHANGE  # One of them.
    if has_risen or not 0 < rest_now - rest < LARGE_CHANGE + luck:
        cuts.append(others)
    # Where the model knows every training level, and none was rare, even one new level is news.
    if strange <= before.unknown or (before.unknown and not test.differs(before.unknown, strange)):
        return bars, cuts, strange, []
    such_as = _commonest(unseen)
    message = f"{percent(strange)} of values are unseen, such as {such_as}, and count as missing."
    message += f" About {percent(before.unknown)} would be usual." * bool(before.unknown)
    return bars, cuts, strange, [("unseen levels", message)]


def _against(words: str, before: float, now: float) -> str:
    return f"{percent(now)} {words}, against {percent(before)} in training."


def percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share > 0.0995 else f"{float(f'{100 * share:.2g}'):g}%"
