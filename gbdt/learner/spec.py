"""All that the grower is told about the trees it should grow."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class TreeSpec(NamedTuple):
    """Sums are in the units of the data set's own weights."""

    max_leaves: int | None
    max_depth: int | None
    min_rows: int
    min_level_rows: int  # A level with fewer rows in a leaf is pooled with the missing values.
    min_hess: float
    min_gain: float
    l1: float
    l2: float
    max_step: float
    steps_by_newton: bool
    max_features: float
    is_random: bool  # Whether each column of numbers offers only one cut, at a random row.
    is_coarse: bool  # Whether it offers only every few edges of its bins.
    insists: bool  # Whether to draw more columns for a leaf that the first ones cannot split.
    significance: float  # In multiples of what a random split gains.
    free_leaves: int  # A tree may have these, however little they gain.
    rounding_seed: int | None  # Set for low precision.
    histogram_bytes: int  # Beyond this, waiting leaves give up their histograms.
    directions: NDArray[np.int8]  # These two are by column.
    groups: NDArray[np.uint8]
