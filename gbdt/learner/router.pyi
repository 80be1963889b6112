from collections.abc import Sequence

from gbdt.binning.layout import Layout
from gbdt.learner.leaves import Leaves
from gbdt.runtime.arrays import Doubles, Floats
from gbdt.runtime.thread_pool import ThreadPool
from gbdt.table.table import Table
from gbdt.trees import Tree

class Router:
    def __init__(
        self,
        table: Table,
        threads: ThreadPool,
        added: Sequence[Floats] = (),
        layout: Layout | None = None,
    ) -> None: ...
    def add(self, tree: Tree, raw: Doubles) -> None: ...
    def place(self, tree: Tree, leaves: Leaves) -> None: ...
