from collections.abc import Sequence

from gbdt.binning.layout import Layout
from gbdt.data.table import Doubles, Floats, Table
from gbdt.learner.leaves import Leaves
from gbdt.model.trees import Tree
from gbdt.runtime.thread_pool import ThreadPool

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
