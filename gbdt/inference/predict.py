"""Run trees over an encoded table, on as many threads as the work deserves."""

from collections.abc import Callable
from math import isqrt
from typing import Any

from numpy.typing import NDArray

from gbdt.inference.predictor import BLOCK_ROWS, Predictor
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.thread_count import thread_count
from gbdt.runtime.thread_pool import ThreadPool
from gbdt.table.table import StreamedTable, Table
from gbdt.trees import Trees

# Rows times trees in one kernel call. About a millisecond: enough to pay for a thread, and
# little enough to share out evenly and to notice Ctrl-C.
_CHUNK_WORK = 1 << 20
_STARTS_PER_CHUNK = 8  # Threads that can be started, one after another, in that time.


def add_trees(trees: Trees, table: Table, raw: Doubles, n_jobs: int | None) -> None:
    """Add the trees' values to ``raw``, shaped ``(n_rows, n_outputs)``."""
    run_in_chunks(Predictor(trees).add, table, raw, len(trees), n_jobs)


def run_in_chunks(
    kernel: Callable[[Table, NDArray[Any], int, int], None],
    table: Table,
    out: NDArray[Any],
    n_trees: int,
    n_jobs: int | None,
) -> None:
    """Call ``kernel``, a predictor's ``add`` or ``apply``, on every row."""
    if isinstance(table, StreamedTable):
        for numbers, batch in table.batches():
            run_in_chunks(kernel, batch, part := out[numbers], n_trees, n_jobs)
            out[numbers] = part
        return
    n_rows = len(out)
    if n_rows * n_trees <= _CHUNK_WORK:
        kernel(table, out, 0, n_rows)
        return
    size = BLOCK_ROWS * max(1, _CHUNK_WORK // (n_trees * BLOCK_ROWS))
    # With more threads than this, starting them would take longer than each then works.
    n_threads = min(
        thread_count(n_jobs), isqrt(_STARTS_PER_CHUNK * n_rows * n_trees // _CHUNK_WORK)
    )
    share_rows(lambda start, stop: kernel(table, out, start, stop), n_rows, size, n_threads)


def share_rows(
    function: Callable[[int, int], None], n_rows: int, size: int, n_jobs: int | None
) -> None:
    """Call ``function(start, stop)`` on each chunk of ``size`` rows."""
    n_chunks = -(-n_rows // size)
    with ThreadPool(min(thread_count(n_jobs), max(n_chunks, 1))) as threads:
        threads.map(lambda k, _: function(k * size, min((k + 1) * size, n_rows)), n_chunks)
