"""How many threads to use."""

import math
import os
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from numbers import Integral
from pathlib import Path
from typing import Any

MOST_THREADS_PER_CPU = 8  # More could only wait for each other, each with its own scratch space.

_asked = threading.local()  # As in OpenMP, a limit holds for the thread that set it.


class ThreadLimit:
    """What threadpoolctl last asked for. It knows our kernels as one more OpenMP library."""

    user_api, internal_api = "openmp", "gbdt"
    filename_prefixes, check_symbols = ("thread_pool",), ("PyInit_thread_pool",)

    def get_num_threads(self) -> int:
        return default_threads()

    def set_num_threads(self, n_threads: int) -> None:
        _asked.limit = None  # Restoring the default must not pin it.
        _asked.limit = max(n_threads, 1) if n_threads < default_threads() else None

    def get_version(self) -> None:
        return None


with suppress(ImportError, AttributeError):  # threadpoolctl is optional, and registers from 3.2 on.
    _library: Any = import_module("threadpoolctl")
    _library.register(type("GbdtController", (ThreadLimit, _library.LibController), {}))


def thread_count(n_jobs: int | None) -> int:
    """Resolve ``n_jobs``: None or -1 is every usable CPU, -2 all but one, and so on."""
    if n_jobs is None:
        return default_threads()
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral):
        raise TypeError(f"n_jobs must be a whole number or None, but it is {n_jobs!r}.")
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0. Use 1 for one thread, or None for every CPU.")
    if n_jobs < 0:
        return max(1, default_threads() + 1 + int(n_jobs))
    return min(int(n_jobs), MOST_THREADS_PER_CPU * usable_cpus())


def usable_cpus() -> int:
    """The tighter of the affinity mask and the container's quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    n_cpus = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([n_cpus, *_cgroup_quotas(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))])


def default_threads() -> int:
    """The usable CPUs, unless ``OMP_NUM_THREADS`` or ``threadpool_limits`` asks for fewer."""
    limits = [usable_cpus(), *filter(None, [getattr(_asked, "limit", None)])]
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
