import numpy as np
from numpy.typing import NDArray

from gbdt.data.table import Doubles
from gbdt.kernels.layout import Layout
from gbdt.kernels.leaves import Leaves
from gbdt.training.plan import TreeLimits

class Grower:
    leaves: Leaves
    values: Doubles
    significance: float
    def __init__(self, layout: Layout, limits: TreeLimits) -> None: ...
    def grow(
        self,
        grad: Doubles,
        hess: Doubles | None,
        weight: Doubles | None,
        seed: int,
        is_mask: bool = False,
    ) -> None: ...
    def set_values(self, values: Doubles) -> None: ...
    def export(self, weight_scale: float) -> tuple[NDArray[np.void], NDArray[np.int32]]: ...
