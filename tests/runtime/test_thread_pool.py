"""The thread pool runs every task once, wakes its threads, and leaves none behind."""

import _thread
import signal
import threading
import time

import numpy as np
import pytest

from gbdt.runtime.draws import bernoulli
from gbdt.runtime.thread_pool import ThreadPool


def pool_threads():
    return [thread for thread in threading.enumerate() if thread.name == "gbdt"]


@pytest.mark.parametrize("size", [1, 3, 16])
@pytest.mark.parametrize("n", [0, 1, 2, 50])
def test_results_keep_their_order(size, n):
    with ThreadPool(size) as threads:
        assert threads.map(lambda index, _: str(index), n) == list(map(str, range(n)))
    assert not pool_threads()


def test_every_thread_takes_part_however_long_it_has_been_idle():
    barrier = threading.Barrier(3, timeout=30)

    def meet(_, thread):
        barrier.wait()
        return thread

    with ThreadPool(3) as threads:
        for pause in np.random.default_rng(0).uniform(0, 0.002, 300):  # Around falling asleep.
            time.sleep(pause)
            assert sorted(threads.map(meet, 3)) == [0, 1, 2]


def test_compiled_tasks_cover_all_rows_in_job_after_job():
    with ThreadPool(5) as threads:
        for n_rows in range(10_000, 200_000, 1999):
            alone, shared = np.full((2, n_rows), np.nan)
            bernoulli(n_rows, 0.5, 0, None, alone, ThreadPool(1))
            bernoulli(n_rows, 0.5, 0, None, shared, threads)
            assert (shared == alone).all()


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_an_error_stops_the_work_but_not_the_pool(error):
    started = []

    def fail(index, _):
        started.append(index)
        raise error

    with ThreadPool(3) as threads:
        with pytest.raises(error):
            threads.map(fail, 100)
        assert len(started) <= 3
        assert threads.map(lambda index, _: index, 4) == [0, 1, 2, 3]


def test_the_caller_does_the_work_if_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with ThreadPool(3) as threads:
        assert threads.map(lambda index, thread: (index, thread), 2) == [(0, 0), (1, 0)]


def test_threads_start_only_for_work_that_pays_for_them():
    with ThreadPool(64) as threads:
        bernoulli(0, 0.5, 0, None, np.empty(5000), threads)
        assert not pool_threads()
        threads.map(lambda *_: time.sleep(0.01), 3)
        assert len(pool_threads()) <= 2


@pytest.mark.parametrize(("size", "n_threads"), [(1, 4), (2, 2), (8, 3), (8, 8)])
def test_turns_of_one_index_never_overlap(size, n_threads):
    left, running, most = [30, 1, 12, 30, 7], set(), []

    def step(index):
        assert index not in running
        running.add(index)
        most.append(len(running))
        time.sleep(1e-4)
        running.remove(index)
        left[index] -= 1
        return left[index] > 0

    with ThreadPool(size) as threads:
        threads.take_turns(step, 5, n_threads)
    assert left == [0] * 5
    assert max(most) <= min(size, n_threads)


def test_teams_work_at_once_and_close_with_their_pool():
    barrier = threading.Barrier(6, timeout=30)
    with ThreadPool(6) as threads:
        teams = threads.split(2, 3)
        met = threads.map(lambda k, _: teams[k].map(lambda *_: barrier.wait(), 3), 2)
    assert sorted(met[0] + met[1]) == list(range(6))
    assert not pool_threads()


def test_an_error_in_one_team_stops_the_others():
    def work(k, _):
        if k == 0:
            raise MemoryError
        teams[k].take_turns(lambda _: True, 2, 2)

    with ThreadPool(4) as threads, pytest.raises(MemoryError):  # noqa: PT012
        teams = threads.split(2, 2)
        threads.map(lambda k, thread: work(1 - k, thread), 2)


def test_a_task_may_use_its_own_pool():
    with ThreadPool(3) as threads:
        found = threads.map(lambda k, _: threads.map(lambda j, thread: (k, j, thread), 2), 4)
    assert found == [[(k, 0, 0), (k, 1, 0)] for k in range(4)]


@pytest.fixture
def ctrl_c():
    """A shell starts a background job with SIGINT ignored, and Python then sets no handler."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_while_threads_start_leaves_none(monkeypatch):
    def start_and_interrupt(thread, start=threading.Thread.start):
        if len(pool_threads()) == 2:
            _thread.interrupt_main()
        starters.append(threading.get_ident())
        start(thread)

    starters = []
    monkeypatch.setattr(threading.Thread, "start", start_and_interrupt)
    with pytest.raises(KeyboardInterrupt), ThreadPool(4) as threads:
        threads.map(lambda *_: time.sleep(0.01), 1000)
    assert not pool_threads()
    assert threading.get_ident() not in starters  # `start` is not safe to interrupt.
