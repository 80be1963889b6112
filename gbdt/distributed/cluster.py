"""The communicator of a process that shares a fit. A transport supplies its `reduce`."""

from gbdt.distributed.ranks import outline, select
from gbdt.distributed.suspects import SharedScanner
from gbdt.model.trees import Tree
from gbdt.runtime.communicator import Communicator
from gbdt.training.boosting import Booster


class Cluster(Communicator):
    """``journal`` holds the finished rounds, so that a fit can resume after a process is lost."""

    scanner_type = SharedScanner
    # What kernels ask for in place of sorting values that are not all here.
    outline, select = outline, select

    def __init__(self, rank: int, size: int, journal: list[list[Tree]]) -> None:
        self.rank, self.size = rank, size
        self.journal, self.n_rounds = list(journal), 0

    def next_round(self, ensemble: Booster) -> list[Tree]:
        if self.n_rounds < len(self.journal):
            ensemble.add_round(self.journal[self.n_rounds])
        else:
            self.journal.append(ensemble.grow_round())
        self.n_rounds += 1
        return self.journal[self.n_rounds - 1]
