"""Names for the kinds of array that pass between modules, and what NumPy lacks for them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Doubles: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.integer[Any]]


def dots(a: Doubles, b: Doubles) -> Doubles:
    """``a @ b.T``, but not by BLAS, whose threads would ignore ``n_jobs``."""
    products: Doubles = np.einsum("ik,jk->ij", np.ascontiguousarray(a), np.ascontiguousarray(b))
    return products


def is_whole(values: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.isfinite(values) & (values == values.round()))


def sort_by_high_bits(
    keys: NDArray[np.int64], n_low_bits: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Sort stably by all but the low bits. Return the high bits, ascending, and where each was.

    The low bits make room for each key's place, and ``keys`` is overwritten. Sorting these
    integers is several times quicker than `argsort`, and leaves no tie to the CPU.
    """
    keys &= -1 << n_low_bits
    keys |= np.arange(len(keys))
    keys.sort()
    order = keys & (1 << n_low_bits) - 1
    keys >>= n_low_bits
    return keys, order
