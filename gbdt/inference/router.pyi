from collections.abc import Sequence

from gbdt.data.table import Doubles, Floats, Table
from gbdt.model.trees import Tree
from gbdt.runtime.thread_pool import ThreadPool

class Router:
    def __init__(self, table: Table, threads: ThreadPool, added: Sequence[Floats] = ()) -> None: ...
    def add(self, tree: Tree, raw: Doubles, skipped: Doubles | None = None) -> None: ...
