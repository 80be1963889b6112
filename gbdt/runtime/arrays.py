"""Names for the kinds of array that pass between modules, and their product."""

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
