import os
import threading

import pytest

from gbdt import _threads
from gbdt._threads import run_in_threads, thread_count


@pytest.fixture
def eight_cpus(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    monkeypatch.setattr(_threads, "_cgroup_quotas", lambda *paths: ())
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.usefixtures("eight_cpus")
def test_n_jobs_counts_as_in_scikit_learn():
    assert [thread_count(n) for n in (None, -1, -2, -99, 1, 12)] == [8, 8, 7, 1, 1, 12]


@pytest.mark.usefixtures("eight_cpus")
@pytest.mark.parametrize(("text", "count"), [("3", 3), ("2,1", 2), ("64", 8), ("0", 8), ("x", 8)])
def test_omp_num_threads_only_lowers_the_default(monkeypatch, text, count):
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert (thread_count(None), thread_count(5)) == (count, 5)


@pytest.mark.parametrize(
    ("n_jobs", "error"), [(0, ValueError), (1.5, TypeError), (True, TypeError)]
)
def test_bad_n_jobs_is_refused(n_jobs, error):
    with pytest.raises(error, match="n_jobs"):
        thread_count(n_jobs)


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("", {}, []),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/a/b", {"a/cpu.max": "300 100", "a/b/cpu.max": "10 100"}, [1, 3]),
        ("3:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"}, [4]),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
    ],
)
def test_container_quotas_are_found(tmp_path, membership, files, quotas):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert sorted(_threads._cgroup_quotas(tmp_path, tmp_path / "membership")) == quotas


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize("n_items", [0, 1, 50])
def test_results_keep_their_order(n_threads, n_items):
    assert run_in_threads(str, iter(range(n_items)), n_threads) == list(map(str, range(n_items)))


def test_items_run_at_the_same_time():
    barrier = threading.Barrier(3, timeout=30)
    assert sorted(run_in_threads(lambda _: barrier.wait(), range(3), 3)) == [0, 1, 2]


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_an_error_stops_the_work_and_leaves_no_thread(error):
    started = []

    def fail(item):
        started.append(item)
        raise error

    with pytest.raises(error):
        run_in_threads(fail, range(100), 3)
    assert len(started) <= 3
    assert "gbdt" not in [thread.name for thread in threading.enumerate()]


def test_the_caller_does_the_work_if_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert run_in_threads(abs, [-1, -2, -3], 3) == [1, 2, 3]
