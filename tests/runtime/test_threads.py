import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_limits

from gbdt.runtime import thread_count as _threads
from gbdt.runtime.thread_count import thread_count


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


@pytest.mark.usefixtures("eight_cpus")
def test_threadpool_limits_lowers_the_default_while_it_lasts():
    with threadpool_limits(3):
        assert (thread_count(None), thread_count(5)) == (3, 5)
        with threadpool_limits(1, user_api="openmp"):
            assert thread_count(None) == 1
        assert thread_count(None) == 3
    with threadpool_limits(1, user_api="blas"):
        assert thread_count(None) == 8


@pytest.mark.usefixtures("eight_cpus")
def test_limits_that_overlap_in_two_threads_leave_none_behind():
    with ThreadPoolExecutor(1) as other:
        with threadpool_limits(1, user_api="openmp"):
            theirs = other.submit(threadpool_limits, 2, "openmp").result()
            assert (thread_count(None), other.submit(thread_count, None).result()) == (1, 2)
        other.submit(theirs.restore_original_limits).result()
        assert (thread_count(None), other.submit(thread_count, None).result()) == (8, 8)


@pytest.mark.parametrize("library", ["None", "types.ModuleType('threadpoolctl')"])
def test_import_needs_no_threadpoolctl_that_registers_libraries(library):
    program = f"import sys, types; sys.modules['threadpoolctl'] = {library}; import gbdt"
    subprocess.run([sys.executable, "-P", "-c", program], check=True)


@pytest.mark.usefixtures("eight_cpus")
def test_only_the_cpus_cap_a_count_that_was_asked_for(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(40), thread_count(10**6)) == (40, 64)
