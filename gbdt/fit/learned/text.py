"""Text scores: ridge regressions of a loss's derivatives on a column's TF-IDF vectors.

They see only a bounded, seeded sample of rows. Their sums run in a fixed order and avoid BLAS, so
the result is the same wherever the rows are held.
"""

from dataclasses import dataclass, replace
from itertools import compress, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.dataset import Dataset
from gbdt.fit.learned import OUTSIDE, LearnedColumn
from gbdt.fit.learned.corpus import Corpus, read_corpus
from gbdt.fit.learned.ridge import Ridge
from gbdt.fit.problem import Problem
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.context import Context
from gbdt.runtime.rows import Rows
from gbdt.runtime.thread_pool import ThreadPool
from gbdt.schema.derived import Derived
from gbdt.schema.derived.builders import text_scores
from gbdt.schema.derived.documents import batches, normalise
from gbdt.schema.derived.fields import spell
from gbdt.schema.derived.readers import LARGEST_ENTRY, TextReader
from gbdt.table.levels import object_array

MOST_ROWS, MOST_BYTES = 2**18, 2**26  # What the sample is expected to hold.
MOST_COPIES = 16  # A document with more rows is common, so new rows will have it too.
# With more outputs than these add up to, those with the same remainder by one share a score.
MODULI = (20, 21, 23)
PENALTIES = (27, 9, 3, 1, 1 / 3, 1 / 9, 1 / 27)  # For a mean hessian of 1.
MOST_SWEEPS, TOLERANCE = 12, 1e-3
RUN = 32  # Examples visited in order, which spares a large sample most of its cache misses.
LEAST_EVIDENCE = 16  # A chi-squared statistic that text unrelated to the target rarely reaches.
STEPS_PER_SPREAD = 3  # Of the rounded values that copies get.


@dataclass(frozen=True)
class Examples:
    """The sampled rows' documents. Copies make one example, so that they share an inner fold."""

    drawn: Indices  # The sampled rows that are held here.
    rows: Rows  # Of the sample.
    of_sampled: Indices  # Each sampled row's example.
    documents: list[bytes]
    fold: Indices
    n_rows: Indices
    texts: NDArray[np.object_]  # Each row held here, normalised.
    of_row: Indices  # For each row held here, the example that it is or is a copy of, or -1.

    def total(self, values: Doubles) -> Doubles:
        """Add up, by example, a value of each sampled row."""
        return np.bincount(self.of_sampled, values).astype(np.float64)


class Score(NamedTuple):
    """A regression's sampled rows' standardised derivatives, and its fit on all of them."""

    grad: Doubles
    hess: Doubles
    penalty: float
    scale: float  # Makes coefficients whole.
    spread: float  # The standard deviation of its cross-fitted values.
    coefficients: NDArray[np.int16]  # For each term, without each inner fold and then with all.


@dataclass(frozen=True)
class TextLearner:
    source: int
    examples: Examples
    corpus: Corpus
    scores: list[Score]

    @property
    def functions(self) -> list[Derived]:
        if not self.scores:
            return [text_scores(self.source)]
        columns = [self.corpus.weight, *(score.coefficients[:, OUTSIDE] for score in self.scores)]
        return [text_scores(self.source, self.corpus.terms, np.column_stack(columns))]

    def narrowed(self, is_kept: NDArray[np.bool_]) -> "TextLearner":
        return replace(self, scores=[*compress(self.scores, is_kept)])

    def learn(
        self, problem: Problem, folds: list[Indices], context: Context
    ) -> list[list[LearnedColumn]]:
        examples, n_scores = self.examples, len(self.scores)
        are_trained = [examples.rows.collect(fold[examples.drawn] != OUTSIDE) for fold in folds]
        jobs = [*product(are_trained, self.scores)]
        fits = context.threads.map(lambda k, _: self._refit(*jobs[k]), len(jobs))
        is_outside = (np.array(folds) == OUTSIDE).repeat(n_scores, axis=0)
        # A row has one inner fold in all the folds that train on it.
        inner = np.where(examples.of_row < 0, np.min(folds, axis=0), examples.fold[examples.of_row])
        lengths, values = self._score(examples.texts, inner, fits, is_outside, context.threads)

        # Copies share their values, by which trees could single them out. Rounded, they cannot.
        is_copy = (examples.of_row >= 0) & (examples.n_rows[examples.of_row] > 1)
        fraction, exponent = np.frexp(lengths[is_copy])
        lengths[is_copy] = np.ldexp(np.round(4 * fraction) / 4, exponent)
        for column, (_, score) in zip(values, jobs, strict=True):
            step = score.spread / STEPS_PER_SPREAD
            column[is_copy] = np.round(column[is_copy] / step) * step
        return [
            [LearnedColumn(self.source, column) for column in (lengths, *own)]
            for own in values.reshape(len(folds), n_scores, len(lengths))
        ]

    def _refit(self, is_trained: NDArray[np.bool_], score: Score) -> NDArray[np.int16]:
        """The coefficients of some sampled rows alone, at the same penalty and scale."""
        if is_trained.all():
            return score.coefficients
        grad, hess = (self.examples.total(each * is_trained) for each in (score.grad, score.hess))
        grad -= hess * grad.sum() / (hess.sum() or 1)
        ridge = _make_ridge(self.corpus, self.examples, grad, hess)
        _solve(ridge, grad, hess, score.penalty)
        return _whole(ridge.coefficients * score.scale)

    def _score(
        self,
        documents: NDArray[np.object_],
        inner: Indices,
        fits: list[NDArray[np.int16]],
        is_outside: NDArray[np.bool_],
        threads: ThreadPool,
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Each row's length, and its value in each fit. Every document is read once."""
        corpus, values = self.corpus, np.empty((1 + len(fits), len(documents)), np.float32)

        def score(k: int, _thread: int) -> None:
            lanes = [k, OUTSIDE] if is_outside.any() else [k]
            table = np.column_stack([corpus.weight, *(fit[:, j] for j in lanes for fit in fits)])
            # A new row cannot make its own terms known, so neither may a training row.
            table *= ~corpus.is_marginal[:, None]
            parts = batches(documents[rows := inner == k])
            found = np.hstack([corpus.vocabulary.score(*part, table) for part in parts])
            inside, outside = found[1 : 1 + len(fits)], found[len(found) - len(fits) :]
            values[0, rows] = found[0]
            values[1:, rows] = np.where(is_outside[:, rows], outside, inside)

        threads.map(score, OUTSIDE + 1)
        return values[0], values[1:]


def choose_text_scores(
    source: int,
    dataset: Dataset,
    grad: Doubles,
    hess: Doubles,
    inner: Indices,
    threads: ThreadPool,
    seed: int,
) -> TextLearner | None:
    """Try a score for each row of ``grad`` and ``hess``, which include the sample weights.

    Scores that do not predict held-out rows are left out. None means that the text tells nothing.
    """
    examples = _draw_examples(_documents(dataset, source), inner, dataset.rows, seed)
    grad, hess = (examples.rows.collect(_shared(each).T[examples.drawn]).T for each in (grad, hess))
    lengths = TextReader().score(examples.documents)[0]
    corpus, has_words = read_corpus(examples.documents, threads), (lengths > 0)[examples.of_sampled]

    def fit(k: int, _thread: int) -> Score | None:
        derivatives = _standardised(grad[k] * has_words, hess[k] * has_words)
        return _fit_score(corpus, examples, *derivatives)

    scores = [score for score in threads.map(fit, len(grad)) if score]
    if scores or _length_matters(grad, hess, lengths[examples.of_sampled]):
        return TextLearner(source, examples, corpus, scores)
    return None


def _documents(dataset: Dataset, source: int) -> NDArray[np.object_]:
    texts = dataset.as_given(source)
    return object_array([normalise(spell(x)) for x in [*texts.levels, None]])[texts.codes]


def _shared(values: Doubles) -> Doubles:
    if len(values) <= sum(MODULI):
        return values
    return np.array([sum(values[first::step]) for step in MODULI for first in range(step)])


def _draw_examples(
    documents: NDArray[np.object_], inner: Indices, rows: Rows, seed: int
) -> Examples:
    n_bytes = rows.communicator.sum(sum(map(len, documents)))
    draws = rows.uniform(seed)
    drawn = np.flatnonzero(draws < min(MOST_ROWS / rows.total, MOST_BYTES / max(n_bytes, 1)))
    sample = rows.take(drawn)
    order = np.argsort(sample.collect(draws[drawn]), kind="stable")
    texts = sample.collect(documents[drawn])[order].tolist()

    # A copy in another fold would give a row's target away, so copies join the first of them.
    firsts: dict[bytes, int] = {}
    first_copy = np.array([firsts.setdefault(text, row) for row, text in enumerate(texts)])
    is_common = np.bincount(first_copy)[first_copy] > MOST_COPIES
    leader = np.where(is_common, np.arange(len(texts)), first_copy)
    leaders, example = np.unique(leader, return_inverse=True)
    position = {texts[row]: i for i, row in enumerate(leaders) if not is_common[row]}
    return Examples(
        drawn=drawn,
        rows=sample,
        of_sampled=example[order.argsort()],
        documents=[texts[row] for row in leaders],
        fold=sample.collect(inner[drawn])[order[leaders]].astype(np.int64),
        n_rows=np.bincount(example),
        texts=documents,
        of_row=np.array([position.get(text, -1) for text in documents], np.intp),
    )


def _standardised(grad: Doubles, hess: Doubles) -> tuple[Doubles, Doubles]:
    """Derivatives whose hessians, where there are any, have a mean of 1.

    If the gradients are noise, any sum of them has mean 0 and the hessians' sum as its variance.
    """
    if not (grad.any() and hess.any()):
        return np.zeros_like(grad), hess
    grad, hess = grad / np.abs(grad).max(), hess / hess[hess > 0].mean()
    grad -= hess * grad.sum() / hess.sum()
    noise = np.square(grad).sum() / hess.sum()
    is_constant = noise < 1e-24  # Only the rounding of the mean is left.
    return np.zeros_like(grad) if is_constant else grad / np.sqrt(noise), hess


def _fit_score(
    corpus: Corpus, examples: Examples, by_row: Doubles, row_hess: Doubles
) -> Score | None:
    """Lower the penalty for as long as held-out rows gain."""
    grad, hess = examples.total(by_row), examples.total(row_hess)
    ridge = _make_ridge(corpus, examples, grad, hess)
    best, best_evidence = None, float(LEAST_EVIDENCE)
    # Copies whose targets agree are no more evidence than one of them.
    overdispersion = max(1, np.square(grad).sum() / (hess.sum() or 1))
    for penalty in PENALTIES:
        _solve(ridge, grad, hess, penalty)
        # Trees ignore a score's scale, so it is judged at the scale that suits it best.
        values = ridge.out_of_fold()
        descent, curvature = -(grad * values).sum(), (hess * values**2).sum() * overdispersion
        evidence = descent**2 / curvature if descent > 0 and curvature > 0 else 0
        if evidence > best_evidence:
            scale = float(LARGEST_ENTRY / np.abs(ridge.coefficients).max())
            spread, whole = float(values.std() * scale), _whole(ridge.coefficients * scale)
            best, best_evidence = Score(by_row, row_hess, penalty, scale, spread, whole), evidence
        elif best or (penalty <= 1 and evidence < LEAST_EVIDENCE / 4):
            break
    return best


def _make_ridge(corpus: Corpus, examples: Examples, grad: Doubles, hess: Doubles) -> Ridge:
    return Ridge(corpus.starts, corpus.entries, corpus.weight, examples.fold, grad, hess)


def _solve(ridge: Ridge, grad: Doubles, hess: Doubles, penalty: float) -> None:
    random, enough = np.random.default_rng(0), TOLERANCE * (grad**2 / (hess + penalty)).sum()
    used = np.flatnonzero((grad != 0) | (hess != 0))
    for _ in range(MOST_SWEEPS):
        order = random.permutation(np.arange(0, len(used), RUN))[:, None] + np.arange(RUN)
        if ridge.sweep(used[order[order < len(used)]], penalty) <= enough:
            break


def _whole(coefficients: NDArray[np.float32]) -> NDArray[np.int16]:
    return np.round(coefficients).clip(-32767, 32767).astype(np.int16)


def _length_matters(grads: Doubles, hessians: Doubles, lengths: NDArray[np.float32]) -> bool:
    """Whether gradients differ among blank documents and the quartiles of the others' lengths."""
    known = np.sort(lengths[lengths > 0])
    if not len(known):
        return False
    band = np.where(lengths > 0, known[np.arange(1, 4) * len(known) // 4].searchsorted(lengths), 4)
    for derivatives in zip(grads, hessians, strict=True):
        grad, hess = (np.bincount(band, each) for each in _standardised(*derivatives))
        if (grad[hess > 0] ** 2 / hess[hess > 0]).sum() > LEAST_EVIDENCE:
            return True
    return False
