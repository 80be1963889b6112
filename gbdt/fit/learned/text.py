"""Fit the scores of a text column to a loss's gradients, by cross-validated ridge regression.

The fit sees only a bounded, seeded sample of rows. Its sums run in a fixed order and avoid BLAS,
so the result is the same wherever the rows are held.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gbdt.fit.learned.corpus import Corpus, read_corpus
from gbdt.fit.learned.ridge import N_MODELS, Ridge
from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.rows import Rows
from gbdt.runtime.thread_pool import ThreadPool
from gbdt.schema.derived.documents import batches, normalise
from gbdt.schema.derived.text import LARGEST_ENTRY, TextScores

MOST_ROWS, MOST_BYTES = 2**18, 2**26  # What the sample is expected to hold.
MOST_COPIES = 16  # A document with more rows is a stock phrase, which new rows will have too.
N_FOLDS = N_MODELS - 1  # The last model leaves no row out.
# With more outputs than these add up to, those with the same remainder by one share a score.
MODULI = (20, 21, 23)
PENALTIES = (27, 9, 3, 1, 1 / 3, 1 / 9, 1 / 27)  # For a mean hessian of 1.
MOST_SWEEPS, TOLERANCE = 12, 1e-3
RUN = 32  # Examples visited in order, which spares a large sample most of its cache misses.
LEAST_EVIDENCE = 16  # A chi-squared statistic that text unrelated to the target rarely reaches.
STEPS_PER_SPREAD = 3  # Of the rounded values that copies get.


@dataclass(frozen=True)
class Examples:
    """The sampled rows, with copies added up. Derivatives are shaped (n_scores, n_examples)."""

    documents: list[bytes]
    fold: Indices
    n_rows: Indices
    grad: Doubles
    hess: Doubles
    position: dict[bytes, int]  # Of each document that is no stock phrase.


class Score(NamedTuple):
    coefficients: NDArray[np.int16]  # For each term and model.
    spread: float  # The standard deviation of its out-of-fold values.


class FittedText(NamedTuple):
    function: TextScores
    out_of_fold: NDArray[np.float32]  # The training rows' columns.


def fit_text_scores(
    source: int,
    documents: NDArray[np.object_],
    grad: Doubles,
    hess: Doubles,
    fold: Indices,
    rows: Rows,
    threads: ThreadPool,
    seed: int,
) -> FittedText | None:
    """Fit a score to each row of ``grad`` and ``hess``, which include the sample weights.

    Scores that do not predict held-out rows are left out. None means that the text tells nothing.
    """
    fold = fold % N_FOLDS
    examples = draw_examples(documents, _shared(grad), _shared(hess), fold, rows, seed)
    lengths = TextScores.of_length(source).score(examples.documents)[0]
    corpus = read_corpus(examples.documents)
    fits = threads.map(lambda k, _: _fit_score(corpus, examples, k, lengths), len(examples.grad))
    scores = [score for score in fits if score]
    if not scores and not _length_matters(examples, lengths):
        return None
    values = _score_out_of_fold(documents, fold, examples, corpus, scores)
    if not scores:
        return FittedText(TextScores.of_length(source), values)
    return FittedText(TextScores(source, corpus.terms, _table(corpus, scores, N_FOLDS)), values)


def _shared(values: Doubles) -> Doubles:
    if len(values) <= sum(MODULI):
        return values
    return np.array([sum(values[first::step]) for step in MODULI for first in range(step)])


def draw_examples(
    documents: NDArray[np.object_],
    grad: Doubles,
    hess: Doubles,
    fold: Indices,
    rows: Rows,
    seed: int,
) -> Examples:
    n_bytes = rows.sum(sum(len(normalise(document)) for document in documents))
    draws = rows.uniform(seed)
    drawn = np.flatnonzero(draws < min(MOST_ROWS / rows.total, MOST_BYTES / max(n_bytes, 1)))
    collect = rows.take(drawn).collect
    order = np.argsort(collect(draws[drawn]), kind="stable")
    texts = [normalise(document) for document in collect(documents[drawn])[order]]
    fold, grad, hess = (collect(values.T[drawn])[order].T for values in (fold, grad, hess))

    # A copy in another fold would give a row's target away, so copies join the first of them.
    firsts: dict[bytes, int] = {}
    first_copy = np.array([firsts.setdefault(text, row) for row, text in enumerate(texts)])
    is_stock = np.bincount(first_copy)[first_copy] > MOST_COPIES
    leader = np.where(is_stock, np.arange(len(texts)), first_copy)
    leaders, example = np.unique(leader, return_inverse=True)
    return Examples(
        documents=[texts[row] for row in leaders],
        fold=fold[leaders].astype(np.int64),
        n_rows=np.bincount(example),
        grad=np.array([np.bincount(example, values) for values in grad]),
        hess=np.array([np.bincount(example, values) for values in hess]),
        position={texts[row]: i for i, row in enumerate(leaders) if not is_stock[row]},
    )


def _standardised(
    examples: Examples, k: int, is_used: NDArray[np.bool_]
) -> tuple[Doubles, Doubles]:
    """Score k's derivatives, with a mean hessian of 1.

    If the gradients are noise, any sum of them has mean 0 and the hessians' sum as its variance.
    """
    grad, hess = examples.grad[k] * is_used, examples.hess[k] * is_used
    if not (grad.any() and hess.any()):
        return np.zeros_like(grad), hess
    grad, hess = grad / np.abs(grad).max(), hess / hess[is_used].mean()
    grad -= hess * grad.sum() / hess.sum()
    noise = (grad**2 / examples.n_rows).sum() / (hess / examples.n_rows).sum()
    is_constant = noise < 1e-24  # Only the rounding of the mean is left.
    return np.zeros_like(grad) if is_constant else grad / np.sqrt(noise), hess


def _fit_score(
    corpus: Corpus, examples: Examples, k: int, lengths: NDArray[np.float32]
) -> Score | None:
    """Lower the penalty for as long as held-out rows gain."""
    grad, hess = _standardised(examples, k, lengths > 0)
    ridge = Ridge(corpus.starts, corpus.entries, corpus.weight, examples.fold, grad, hess)
    random, best, best_evidence = np.random.default_rng(k), None, float(LEAST_EVIDENCE)
    for penalty in PENALTIES:
        enough = TOLERANCE * (grad**2 / (hess + penalty)).sum()
        for _ in range(MOST_SWEEPS):
            if ridge.sweep(_shuffled_runs(len(grad), random), penalty) <= enough:
                break
        # Trees ignore a score's scale, so it is judged at the scale that suits it best.
        values = ridge.out_of_fold()
        descent, curvature = -(grad * values).sum(), (hess * values**2).sum()
        evidence = descent**2 / curvature if descent > 0 and curvature > 0 else 0
        if evidence > best_evidence:
            scale = LARGEST_ENTRY / np.abs(ridge.coefficients).max()
            whole = np.round(ridge.coefficients * scale).astype(np.int16)
            best, best_evidence = Score(whole, float(values.std() * scale)), evidence
        elif best or (penalty <= 1 and evidence < LEAST_EVIDENCE / 4):
            break
    return best


def _shuffled_runs(n_examples: int, random: np.random.Generator) -> Indices:
    order: Indices = random.permutation(np.arange(0, n_examples, RUN))[:, None] + np.arange(RUN)
    return order[order < n_examples]


def _length_matters(examples: Examples, lengths: NDArray[np.float32]) -> bool:
    """Whether gradients differ among blank documents and the quartiles of the others' lengths."""
    known = np.sort(lengths[lengths > 0])
    if not len(known):
        return False
    band = np.where(lengths > 0, known[np.arange(1, 4) * len(known) // 4].searchsorted(lengths), 4)
    for k in range(len(examples.grad)):
        grad, hess = (np.bincount(band, each) for each in _standardised(examples, k, band >= 0))
        if (grad[hess > 0] ** 2 / hess[hess > 0]).sum() > LEAST_EVIDENCE:
            return True
    return False


def _table(corpus: Corpus, scores: list[Score], model: int) -> NDArray[np.int16]:
    return np.column_stack([corpus.weight, *(score.coefficients[:, model] for score in scores)])


def _score_out_of_fold(
    documents: NDArray[np.object_],
    fold: Indices,
    examples: Examples,
    corpus: Corpus,
    scores: list[Score],
) -> NDArray[np.float32]:
    example = np.array([examples.position.get(normalise(text), -1) for text in documents], np.intp)
    fold = np.where(example < 0, fold, examples.fold[example])
    values = np.empty((1 + len(scores), len(documents)), np.float32)
    for k in range(N_FOLDS):
        # A new row cannot make its own terms known, so neither may a training row.
        table = _table(corpus, scores, k) * ~corpus.is_marginal[:, None]
        parts = batches(map(normalise, documents[fold == k]))
        values[:, fold == k] = np.hstack([corpus.vocabulary.score(*part, table) for part in parts])

    # Copies share their values, by which trees could single them out. Rounded, they cannot.
    is_copy = (example >= 0) & (examples.n_rows[example] > 1)
    fraction, exponent = np.frexp(values[0, is_copy])
    values[0, is_copy] = np.ldexp(np.round(4 * fraction) / 4, exponent)
    for column, score in zip(values[1:], scores, strict=True):
        step = score.spread / STEPS_PER_SPREAD
        column[is_copy] = np.round(column[is_copy] / step) * step
    return values
