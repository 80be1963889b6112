from gbdt.runtime.arrays import Doubles, Indices
from gbdt.runtime.thread_pool import ThreadPool

def uniform(seed: int, n_rows: int, first_row: int = 0) -> Doubles: ...
def bernoulli(
    seed: int,
    share: float,
    first_row: int,
    weight: Doubles | None,
    out: Doubles,
    threads: ThreadPool,
) -> None: ...
def probe_sizes(
    probe: Indices, weight: Doubles | None, grad: Doubles, hess: Doubles | None
) -> Doubles: ...
def chance_factors(sizes: Doubles, share: float, hessian_pull: float) -> Doubles: ...
def draw_by_gradient(
    seed: int,
    least_chance: float,
    first_row: int,
    weight: Doubles | None,
    out: Doubles,
    threads: ThreadPool,
    grad: Doubles,
    hess: Doubles | None,
    factors: Doubles,
) -> None: ...
