"""How many threads to use, and a way to run kernels on them.

Threads live for one call and never spin. So there is no pool for a fork to break, and a busy
machine slows us down only by its share.
"""

import math
import os
import threading
from collections.abc import Callable, Iterable
from contextvars import copy_context
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count(n_jobs: int | None) -> int:
    """Resolve ``n_jobs``: None or -1 is every usable CPU, -2 all but one, and so on."""
    if n_jobs is None:
        return usable_cpus()
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral):
        raise TypeError(f"n_jobs must be a whole number or None, but it is {n_jobs!r}.")
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0. Use 1 for one thread, or None for every CPU.")
    return int(n_jobs if n_jobs > 0 else max(1, usable_cpus() + 1 + n_jobs))


def usable_cpus() -> int:
    """The tightest of the affinity mask, the container's quota and ``OMP_NUM_THREADS``."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    limits += _cgroup_quotas(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))
    # joblib and Dask set this in their workers to keep libraries from oversubscribing.
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        limits.append(int(requested))
    return min(limits)


@cache
def _cgroup_quotas(mount: Path, membership: Path) -> tuple[int, ...]:
    """The quotas, in CPUs, of this process's control group and of the groups above it."""
    groups = {Path()}
    for line in _read(membership).splitlines():
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            group = Path(name.lstrip("/"))
            groups.update([group, *group.parents])
    quotas = []
    for group in groups:
        version_2 = _read(mount / group / "cpu.max").split()
        version_1 = [_read(mount / "cpu" / group / f"cpu.cfs_{f}_us") for f in ("quota", "period")]
        words = version_2 or version_1
        if len(words) == 2 and all(word.isdecimal() and int(word) > 0 for word in words):
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return tuple(quotas)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def run_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> list[Result]:
    """Return ``[function(item) for item in items]``, computed on up to ``n_threads`` threads.

    The calling thread is one of them. After an error or Ctrl-C no further item starts, and the
    exception is raised once the running ones end, so keep each item short.
    """
    jobs = list(items)
    if min(n_threads, len(jobs)) <= 1:
        return [function(job) for job in jobs]
    waiting = list(reversed(range(len(jobs))))
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def work() -> None:
        while not errors:
            try:
                position = waiting.pop()
            except IndexError:
                return
            try:
                results[position] = function(jobs[position])
            except BaseException as error:
                errors.append(error)

    helpers = []
    try:
        for _ in range(min(n_threads, len(jobs)) - 1):
            # The context carries settings such as `np.errstate`.
            helper = threading.Thread(target=copy_context().run, args=(work,), name="gbdt")
            try:
                helper.start()
            except RuntimeError:  # The system has no more threads to give; fewer will do.
                break
            helpers.append(helper)
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]
    return [results[position] for position in range(len(jobs))]
