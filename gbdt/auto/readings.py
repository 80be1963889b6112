"""Offer each column of text every reading that applies, and keep those that held-out rows confirm.

Every process tries them on the same sample by itself, and so comes to the same columns.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gbdt._warnings import warn
from gbdt.auto.evidence import shares_gained, sure_gain
from gbdt.auto.leaks import sorts_the_target
from gbdt.auto.parameters import Parameters
from gbdt.auto.pilot import Pilot, Shuffle, take_sample
from gbdt.auto.text import find_text_scores, with_text_scores
from gbdt.fit.constraints import read_directions
from gbdt.fit.folds import Folds
from gbdt.fit.learned.text import TextLearner
from gbdt.fit.prepared import Binned
from gbdt.fit.problem import Problem
from gbdt.fit.settings import Settings
from gbdt.runtime.arrays import Doubles, Floats, Indices
from gbdt.runtime.context import Context
from gbdt.runtime.draws import uniform
from gbdt.schema.columns import Column
from gbdt.schema.derived import Derived
from gbdt.schema.derived.builders import codes, with_new_levels
from gbdt.schema.derived.fields import SHAPE, spell
from gbdt.schema.derived.offers import offer_fields, offer_tokens, piece, share_words
from gbdt.schema.kinds import is_plain_id
from gbdt.schema.learning import ALONE, read_declared
from gbdt.schema.spelling import is_marker
from gbdt.table.levels import Level, is_gap, object_array
from gbdt.table.vectors import Coded, read_objects

MOST_ROWS, SURVEYED_ROWS = 10_000, 4000  # That readings are tried on, and that suggest them.
N_FOLDS, FEWEST_UNITS = 3, 16
# Learning a level costs about one row's loss. No reading is tried that could save less than this
# share of the whole.
LEAST_SHARE = 0.005


class Candidate(NamedTuple):
    function: Derived
    columns: list[Floats]  # Of the sample.
    learner: TextLearner | None = None


class Sample:
    """Some rows' values as they were given, which every process holds."""

    def __init__(self, problem: Problem) -> None:
        self._dataset, self._values = problem.dataset, dict[int, tuple[Coded, Floats]]()
        self.kept = problem.dataset.rows.spread(MOST_ROWS)
        self._rows = problem.dataset.rows.take(self.kept)

    def collect(self, values: NDArray[Any]) -> NDArray[Any]:
        return self._rows.collect(values[self.kept])

    def survey(self, source: int) -> list[Level]:
        """Some of a column's values that are no gaps."""
        vector, _ = self._read(source)
        order = vector.codes[uniform(0, len(vector)).argsort(kind="stable")]
        levels = (vector.levels[k] for k in order[order >= 0][:SURVEYED_ROWS].tolist())
        return [level for level in levels if not is_gap(level)]

    def candidate(self, function: Derived) -> Candidate:
        vector, values = self._read(function.sources[0])
        fitted = with_new_levels(function, vector, values, ALONE)
        return Candidate(fitted, fitted.evaluate([values], vector))

    def _read(self, source: int) -> tuple[Coded, Floats]:
        if source not in self._values:
            some = self._dataset.as_given(source).take(self.kept)
            given = self._rows.collect(object_array([*some.levels, None])[some.codes])
            values = self.collect(self._dataset.table.column(source))
            self._values[source] = read_objects(given.tolist()).coded(), values
        return self._values[source]


@dataclass
class Offers:
    """What applies to a table, by how much it has to show."""

    certain: list[Derived] = field(default_factory=list)  # Without these, unlike values are equal.
    first: list[Derived] = field(default_factory=list)  # Kept if a model uses them.
    second: list[Derived] = field(default_factory=list)  # Kept if that model is better too.
    third: list[Derived] = field(default_factory=list)  # Likewise, and beside the words.
    words: list[int] = field(default_factory=list)

    def add(self, source: int, problem: Problem, survey: Callable[[int], list[Level]]) -> None:
        column, n_rows = problem.schema.column(source), problem.dataset.rows.total
        if column.reading.has_gaps and not problem.schema.derived_from(source):
            self.third.append(codes(source, has_numbers=False))
        if column.levels is not None and len(column.levels) - 2 <= LEAST_SHARE * n_rows:
            return
        values = survey(source)
        if column.kind == "number":
            values = [x for x in values if not is_marker(str(x))]
        if not (texts := [text for text in map(spell, values) if text]):
            return
        if column.kind != "number":
            self._add_parts(column, source, texts)
        elif self._add_amounts(column, source, values, texts):
            self.third += offer_tokens(source, texts)
        else:
            return
        if column.levels is None and len(texts) - len(set(texts)) > LEAST_SHARE * len(texts):
            self.third.append(piece(source))
        if column.kind == "text" or share_words(texts):
            self.words.append(source)

    def _add_parts(self, column: Column, source: int, texts: list[str]) -> None:
        """A plain id seldom tells more than its label. Other values were written to be read."""
        is_plain = 2 * sum(map(is_plain_id, texts)) > len(texts)
        fields = offer_fields(source, texts, None)
        for each in fields:
            # The number in one unit would pass for needed, just by showing which rows have it.
            is_finer = each.constants.get("place", 0) is None and len(each.constants["units"]) == 1
            (self.third if is_finer else self.second if is_plain else self.first).append(each)
        (self.third if fields else self.first).extend(offer_tokens(source, texts))

    def _add_amounts(
        self, column: Column, source: int, values: list[Level], texts: list[str]
    ) -> bool:
        """Offer fields if the values differ in shape. Return whether any is no amount."""
        amounts = [*map(column.encode_value, values)]
        fields, has_words = offer_fields(source, texts, amounts), any(x != x for x in amounts)
        if shapes := [each for each in fields if each.names == (SHAPE,)]:
            # A limit or a typed answer still holds a number, and that comes first.
            certain = dict.fromkeys(fields[:has_words] + shapes)
            self.certain += certain
            self.third += [each for each in fields if each not in certain]
        return has_words


def with_readings(
    binned: Binned, given: Parameters, settings: Settings, context: Context
) -> Binned:
    problem = binned.problem
    declared = read_declared(problem.schema, given.categorical_features, given.column_kinds)
    sources = _sources(problem, declared)
    sample, offers = Sample(problem), Offers()
    for source in sources:
        offers.add(source, problem, sample.survey)
    kinds, scored = problem.schema.other_kinds, _scored(problem)
    offers.words += [j for j in kinds if kinds[j] == declared.get(j) == "text" and j not in scored]
    trials = Trials(binned, sample, settings, context)
    trials.accept(list(map(sample.candidate, offers.certain)))
    trials.confirm(list(map(sample.candidate, offers.first)), is_first=True)
    trials.confirm(list(map(sample.candidate, offers.second)))

    # Scores have a held-out test of their own, which is enough where they have no rival.
    alone = [j for j in offers.words if trials.readings_of(j) <= {"text", "id"}]
    trials.accept_words(scored + alone)
    trials.confirm(list(map(sample.candidate, offers.third)))
    trials.confirm_words([j for j in offers.words if j not in alone])
    for source in () if problem.earlier else sources:
        if trials.readings_of(source) == {"text"}:
            _warn_of_dropped(problem.schema.key(source), sample.survey(source))
    return trials.binned


def _sources(problem: Problem, declared: dict[int, str]) -> list[int]:
    """The columns that were given as text, and whose reading is still open."""
    schema, found = problem.schema, []
    is_monotone = read_directions(problem.monotonic_cst, schema, False) != 0
    for j in sorted(schema.readings.keys() - declared.keys()):
        column = schema.column(j)
        is_amounts = column.kind == "number" and column.reading.format
        is_labels = column.reading.is_retyped and not column.reading.is_ordered
        is_settled = any(x.kind != "codes" for x in schema.derived_from(j).values())
        if (is_amounts or is_labels) and not (is_monotone[j] or is_settled):
            found.append(j)
    return found


def _scored(problem: Problem) -> list[int]:
    """The columns whose words an earlier model reads."""
    return sorted({each.sources[0] for each in problem.schema.derived if each.is_scores})


def _warn_of_dropped(name: str | int, values: list[Level]) -> None:
    such_as = f", such as {str(values[0])[:60]!r}," if values else ""
    warn(
        f"The column {name!r} is left out: its values{such_as} seldom repeat, and their numbers, "
        "tokens and words do not help on held-out rows. If it should matter, parse it. Otherwise "
        f"pass column_kinds={{{name!r}: 'ignore'}}."
    )


class Trials:
    """``binned`` gains each reading that is kept, and so does its sample."""

    def __init__(
        self, binned: Binned, sample: Sample, settings: Settings, context: Context
    ) -> None:
        self.binned, self.sample, self.settings, self.context = binned, sample, settings, context
        self._alone = Context(context.threads)
        self._sample: Binned | None = None
        self._losses: Doubles | None = None

    def readings_of(self, source: int) -> set[str]:
        schema = self.binned.schema
        return {schema.kinds[source], *(each.kind for each in schema.derived_from(source).values())}

    def accept_words(self, sources: list[int]) -> None:
        if sources:
            self.binned = with_text_scores(self.binned, sources, self.settings, self.context)
            self._sample = self._losses = None

    def confirm_words(self, sources: list[int]) -> None:
        if not (sources and self._folds):
            return
        problem, candidates = self.binned.problem, []
        for learner in find_text_scores(self.binned, sources, self.settings, self.context):
            (learned,) = learner.learn(problem, [self.binned.inner_folds()], self.context)
            columns = [self.sample.collect(column.by_row) for column in learned]
            candidates.append(Candidate(learner.functions[0], columns, learner))
        self.confirm(candidates)

    def confirm(self, candidates: list[Candidate], *, is_first: bool = False) -> None:
        """Keep those that a pilot model needs, if together they lower its loss.

        First readings are spared that second test, since to lose one costs more than to keep it.
        """
        candidates = [each for each in candidates if not self._is_leak(each)]
        if not candidates:
            return
        if not self._folds:
            self.accept([each for each in candidates if self._is_last_resort(each)])
            return
        pilot = self._pilot(candidates)
        if not (needed := _needed(pilot, candidates)):
            return
        if is_first:
            self.accept(needed)
            return
        pilot = pilot if len(needed) == len(candidates) else self._pilot(needed)
        if self._losses is None:
            self._losses = self._pilot([]).losses
        if sure_gain(shares_gained(self._losses, pilot.losses)) > 0:
            self.accept(needed)
            self._sample, self._losses = pilot.sample, pilot.losses

    def accept(self, candidates: list[Candidate]) -> None:
        """The rows outside the sample add their levels."""
        dataset, functions, columns = self.binned.problem.dataset, [], []
        for function, _, learner in candidates:
            if learner:
                self.binned = self.binned.with_learners(learner)
                continue
            (source,) = function.sources
            vector, values = dataset.as_given(source), dataset.table.column(source)
            functions.append(with_new_levels(function, vector, values, dataset.rows.communicator))
            columns += functions[-1].evaluate([values], vector)
        self.binned = self.binned.with_columns(functions, columns, self.context)
        self._sample = self._losses = None

    def _is_leak(self, candidate: Candidate) -> bool:
        """Whether it is the number in ids that were issued in the order of the target."""
        problem = self.binned.problem
        if problem.schema.kinds[candidate.function.sources[0]] != "id":
            return False
        y = self.sample.collect(problem.dataset.y.T).T
        return sorts_the_target(candidate.columns[0], y, problem.classes is not None)

    def _is_last_resort(self, candidate: Candidate) -> bool:
        """Whether no label of its column repeats, and those are no plain ids."""
        values = self.sample.survey(candidate.function.sources[0])
        return len(set(values)) == len(values) and not all(is_plain_id(str(x)) for x in values)

    def _taken(self) -> Binned:
        if self._sample is None:
            self._sample = take_sample(self.binned, self.sample.kept, self.settings, self.context)
        return self._sample

    @cached_property
    def _folds(self) -> Folds | None:
        """None if there are too few rows to test anything."""
        problem = self._taken().problem
        if problem.units().count(problem.dataset) < FEWEST_UNITS:
            return None
        return problem.hold_out(N_FOLDS, 1 / N_FOLDS, self.settings.random_state)

    def _pilot(self, candidates: list[Candidate]) -> Pilot:
        assert self._folds
        functions = [each.function for each in candidates]
        columns = [column for each in candidates for column in each.columns]
        sample = self._taken().with_columns(functions, columns, self._alone)
        return Pilot(sample, self._folds, self.settings, self._alone)


def _needed(pilot: Pilot, candidates: list[Candidate]) -> list[Candidate]:
    """Those whose columns, the pilot's last, clearly raise its loss when they are shuffled."""
    shares, used = pilot.run.gains(), dict[int, Shuffle]()
    stop = len(shares) - sum(len(each.columns) for each in candidates)
    for k, each in enumerate(candidates):
        if shares[own := range(stop, stop := stop + len(each.columns))].any():
            used[k] = partial(_shuffle, own)
    return [
        candidates[k]
        for k, losses in zip(used, pilot.losses_with([*used.values()]), strict=True)
        if sure_gain(-shares_gained(pilot.losses, losses)) > 0
    ]


def _shuffle(positions: range, columns: list[Floats], order: Indices) -> list[Floats]:
    return [column[order] if j in positions else column for j, column in enumerate(columns)]
