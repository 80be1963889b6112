"""What processes share, checked in one process that plays them all."""

import numpy as np
import pytest

from gbdt.distributed.cluster import Cluster
from gbdt.distributed.rows import DistributedRows

STEP = 2.0**16


class Pair(Cluster):
    """One of two processes. It notes its own message, and merges the other's if that is given."""

    def __init__(self, theirs=None):
        super().__init__(0, 2, [])
        self.theirs = theirs

    def reduce(self, value, merge):
        self.sent = value
        return value if self.theirs is None else merge(value, self.theirs)


def low_cells(most, seed):
    lanes = np.random.default_rng(seed).integers(most + 1, size=(4, 50))
    lanes[:, 0] = most
    positive, negative, hess, count = lanes
    return np.column_stack([STEP * (positive - negative), STEP * hess, STEP * positive, count])


@pytest.mark.parametrize("their_most", [0, 127, 2**15 - 1, 2**33])
@pytest.mark.parametrize(
    ("most", "n_bytes"), [(127, 1), (128, 2), (2**15 - 1, 2), (2**15, 4), (2**31, 8)]
)
def test_low_precision_cells_travel_narrow_and_add_up_exactly(most, n_bytes, their_most):
    own, theirs, other = low_cells(most, 0), low_cells(their_most, 1), Pair()
    expected = own + theirs
    other.add_cells([theirs], True)
    cluster = Pair(other.sent)
    cluster.add_cells([own[:20], own[20:]], True)
    np.testing.assert_array_equal(own, expected)
    assert cluster.sent.itemsize == n_bytes


@pytest.mark.parametrize("step", [1, 3, 7, 100])
@pytest.mark.parametrize("held", [[], [0, 3], [1, 2, 4]])
def test_evenly_spaced_rows(step, held):
    sizes = [7, 0, 1, 20, 13]
    rows = DistributedRows(Pair(), sizes, held)
    chosen, chosen_rows = rows.every(step)
    np.testing.assert_array_equal(chosen, np.flatnonzero(rows.numbers() % step == 0))
    assert chosen_rows.sizes == np.bincount(np.repeat(range(5), sizes)[::step], None, 5).tolist()
