import numpy as np
from numpy.typing import NDArray

from gbdt.binning.layout import Layout
from gbdt.learner.leaves import Leaves
from gbdt.learner.spec import TreeSpec
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.context import Context

class Grower:
    leaves: Leaves
    values: Doubles
    significance: float
    was_rounded: bool
    def __init__(self, layout: Layout, spec: TreeSpec, context: Context) -> None: ...
    def grow(
        self,
        grad: Doubles,
        hess: Doubles | None,
        weight: Doubles | None,
        seed: int,
        is_mask: bool = False,
    ) -> None: ...
    def newton_steps(
        self, grad: Doubles, hess: Doubles | None, weight: Doubles | None
    ) -> Doubles: ...
    def set_values(self, values: Doubles) -> None: ...
    def export(self, weight_scale: float) -> tuple[NDArray[np.void], NDArray[np.int32]]: ...
    def write_values(self, exported: NDArray[np.void]) -> None: ...
