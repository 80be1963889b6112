"""Training beside forks, threads, signals and memory limits."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import TEXTBOOK, assert_same_trees

import gbdt

PRELUDE = """
import os, resource, signal, threading
import numpy as np
import gbdt

signal.alarm(100)  # A deadlock fails the test instead of hanging it.
X = np.random.default_rng(0).normal(size=(20_000, 6))
y = X[:, 0] * X[:, 1]

def fit(n_estimators=3, **settings):
    return gbdt.train(X, y, n_estimators=n_estimators, n_jobs=3, **settings)

def limit_memory(spare):
    with open("/proc/self/statm") as sizes:
        used = int(sizes.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, resource.RLIM_INFINITY))
"""

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Needs fork, signals and /proc")


def run(script):
    command = [sys.executable, "-P", "-c", PRELUDE + script]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@on_linux
def test_a_forked_child_fits_and_predicts():
    script = """
model = fit()
expected = model.predict(X)

def fork(progress=None):
    if os.fork() == 0:
        signal.alarm(50)
        is_same = (fit().predict(X) == expected).all() and (model.predict(X) == expected).all()
        os._exit(0 if is_same else 1)
    print(os.wait()[1], flush=True)

fork()
fit(1, callbacks=[fork])  # While the parent's threads are alive.
"""
    assert run(script).split() == ["0", "0"]


@on_linux
def test_ctrl_c_keeps_the_finished_rounds():
    script = """
signal.signal(signal.SIGINT, signal.default_int_handler)

def press(progress):
    if progress.round == 2:
        threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT]).start()

try:
    fit(10**6, callbacks=[press])
except KeyboardInterrupt as interrupt:
    model = interrupt.model
print(model.n_rounds >= 2, (model.predict(X) == fit(model.n_rounds).predict(X)).all())
"""
    assert run(script) == "True True"


@on_linux
def test_ctrl_c_carries_a_model_at_any_moment_and_leaves_no_thread():
    script = """
signal.signal(signal.SIGPROF, signal.default_int_handler)
first, kinds = fit(), set()
for delay in np.geomspace(0.001, 0.2, 30):
    try:
        signal.setitimer(signal.ITIMER_PROF, delay)
        fit(10**6, init=first)
    except KeyboardInterrupt as interrupt:
        if hasattr(interrupt, "__notes__"):  # Otherwise the fit had not begun.
            kinds.add(min(interrupt.model.n_rounds, 4))
for thread in threading.enumerate()[1:]:
    thread.join(10)
print(max(kinds), min(kinds) >= 3, threading.active_count())
"""
    assert run(script) == "4 True 1"


@on_linux
def test_ctrl_c_abandons_the_trees_that_other_threads_are_growing():
    script = """
from gbdt.fit.forest import Forest

signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.arange(200_000.0)[:, None]
y = X[:, 0] % 2  # Each cut peels off few rows, so a tree takes very long.
draw, grow, finished = Forest._draw, Forest._grow_tree, []
Forest._draw = lambda self, seed: np.ones(len(y))
Forest._grow_tree = lambda *arguments: finished.append(grow(*arguments))
threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    fit(ensemble="forest")
except KeyboardInterrupt as interrupt:
    print(interrupt.model.n_rounds, len(finished))
"""
    assert run(script) == "0 0"


@on_linux
def test_huge_limits_need_little_memory_and_running_out_is_an_error():
    script = """
wide = np.random.default_rng(0).random((200_000, 200), np.float32)
gbdt.train(X[:400], y[:400], n_estimators=1, n_jobs=1)
limit_memory(60 * 2**20)
for limits in ({"max_leaf_nodes": 10**30}, {"max_leaf_nodes": None, "max_depth": 10**30}):
    print(gbdt.train(X[:400], y[:400], n_estimators=2, n_jobs=1, **limits).n_rounds)
try:
    gbdt.train(wide, wide[:, 0], n_estimators=1, n_jobs=1)
except MemoryError:
    print("refused")
print(gbdt.train(X[:400], y[:400], n_estimators=2, n_jobs=1).n_rounds)
"""
    assert run(script).split() == ["2", "2", "refused", "2"]


def test_a_tree_deeper_than_the_recursion_limit(tmp_path):
    X = np.arange(3000.0)[:, None]
    y = X[:, 0] % 2  # The best cut always peels off one end row.
    settings = TEXTBOOK | {"max_leaf_nodes": None, "learning_rate": 1.0}
    gbdt.train(X, y, n_estimators=1, **settings).save(tmp_path / "model.json")
    np.testing.assert_allclose(gbdt.load(tmp_path / "model.json").predict(X), y, atol=1e-9)


def test_threads_fit_their_own_models():
    X = np.random.default_rng(0).normal(size=(8000, 5))

    def fit(column):
        return gbdt.train(X, X[:, column] ** 2, n_estimators=4, n_jobs=2)

    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(fit, range(4)))
    for column, model in enumerate(models):
        assert_same_trees(model, fit(column))
