from gbdt.data.table import Doubles
from gbdt.runtime.thread_pool import ThreadPool

def uniform(seed: int, n_rows: int, first_row: int = 0) -> Doubles: ...
def bernoulli(
    seed: int, share: float, n_rows: int, first_row: int, threads: ThreadPool
) -> Doubles: ...
