"""Clients and workers that are set up in other ways than Dask's default."""

import socket

import numpy as np
import pytest

import gbdt
from gbdt.runtime.thread_count import usable_cpus

distributed = pytest.importorskip("distributed")
import dask.array as da  # noqa: E402

LOCAL = {"host": "127.0.0.1", "dashboard_address": None}
X = np.random.default_rng(0).normal(size=(400, 2))
Y = X[:, 0] * X[:, 1]


def assert_fits(client):
    def deal(rows):
        halves = zip(np.split(rows, 2), sorted(client.nthreads()), strict=True)
        futures = [(client.scatter(half, [worker], hash=False), half) for half, worker in halves]
        return da.concatenate([da.from_delayed(f, half.shape, half.dtype) for f, half in futures])

    model = gbdt.dask.train(client, deal(X), deal(Y), n_estimators=2)
    assert model.metadata["dask"]["workers"] == 2
    np.testing.assert_array_equal(model.predict(X), gbdt.train(X, Y, n_estimators=2).predict(X))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_a_client_that_is_not_the_default():
    options = LOCAL | {"n_workers": 2, "threads_per_worker": 1, "scheduler_port": 0}
    with distributed.Client(set_as_default=False, **options) as client:
        assert_fits(client)


def test_workers_with_a_host_name_as_contact_address():
    workers = {}
    for name in ("first", "second"):
        port = free_port()
        options = {"port": port, "contact_address": f"tcp://localhost:{port}", "nthreads": 1}
        workers[name] = {"cls": distributed.Worker, "options": LOCAL | options}
    scheduler = {"cls": distributed.Scheduler, "options": LOCAL | {"port": 0}}
    with distributed.SpecCluster(workers, scheduler) as cluster, cluster.get_client() as client:
        client.wait_for_workers(2)
        assert_fits(client)


def test_a_worker_uses_all_of_its_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if usable_cpus() < 2:
        pytest.skip("One CPU never gets so many threads.")

    class Probe(gbdt.losses.SquaredError):
        def derivatives(self, *arguments, **keywords):
            distributed.get_worker().threads_in_use = self._threads.size
            return super().derivatives(*arguments, **keywords)

    # Dask sets OMP_NUM_THREADS=1 in the worker's process.
    options = LOCAL | {"n_workers": 1, "threads_per_worker": 12, "scheduler_port": 0}
    with distributed.Client(**options) as client:
        large = da.random.default_rng(0).normal(size=(60_000, 50))  # Enough work for them all.
        gbdt.dask.train(client, large, large[:, 0], loss=Probe(), n_estimators=1)
        assert list(client.run(lambda dask_worker: dask_worker.threads_in_use).values()) == [12]


@pytest.mark.parametrize("precision", ["full", "low"])
def test_histograms_too_large_to_pickle(precision):
    wide = np.random.default_rng(0).normal(size=(1500, 80))
    y = wide[:, :5].sum(axis=1)
    parameters = {"n_estimators": 2, "gradient_precision": precision, "random_state": 0}
    options = {"processes": False, "protocol": "tcp://", "scheduler_port": 0} | LOCAL
    with distributed.Client(n_workers=3, threads_per_worker=1, **options) as client:
        parts = zip(np.split(wide, 3), np.split(y, 3), client.nthreads(), strict=True)
        blocks = [
            [da.from_delayed(client.scatter(a, [w], hash=False), a.shape, float) for a in arrays]
            for *arrays, w in parts
        ]
        collections = map(da.concatenate, zip(*blocks, strict=True))
        model = gbdt.dask.train(client, *collections, **parameters)
    assert model.metadata["dask"]["workers"] == 3
    expected = gbdt.train(wide, y, **parameters).predict(wide)
    np.testing.assert_array_equal(model.predict(wide), expected)
