from gbdt.runtime.arrays import Doubles
from gbdt.runtime.thread_pool import ThreadPool

def project(direction: Doubles, values: Doubles, out: Doubles, threads: ThreadPool) -> None: ...
