"""Lost workers, cancelled fits and fits that share a cluster."""

import gc
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gbdt

distributed = pytest.importorskip("distributed")
import dask  # noqa: E402
import dask.array as da  # noqa: E402

SETTINGS = {"n_estimators": 8, "max_leaf_nodes": 6, "subsample": 0.8, "eval_metric": "rmse"}
FOLDS = {"n_folds": 2, "min_split_significance": 9.0}  # More state for a resumed fit to restore.
X = np.random.default_rng(0).normal(size=(2000, 4))
Y = X[:, 0] * X[:, 1] + X[:, 2]


@pytest.fixture(scope="module")
def cluster_client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with (
        # On a busy machine, the cluster would give up on a worker that is slow to restart.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}),
        distributed.Client(n_workers=2, threads_per_worker=1, **options) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(2)  # A nanny replaces each worker that a test kills.
    return cluster_client


def recomputable():
    return da.from_array(X, chunks=(125, -1)), da.from_array(Y, chunks=125)


def scattered(client, rows):
    halves = zip(np.split(rows, 2), sorted(client.nthreads()), strict=True)
    return da.concatenate(
        [
            da.from_delayed(client.scatter(half, [worker], hash=False), half.shape, half.dtype)
            for half, worker in halves
        ]
    )


def kill_at(client, round_number, rank, seen):
    def callback(progress):
        seen.append(progress.round)
        if progress.round == round_number:
            processes = client.run(os.getpid)
            os.kill(processes[sorted(processes)[rank]], getattr(signal, "SIGKILL", signal.SIGTERM))

    return callback


def assert_freed(client):
    def count_leftovers(dask_worker):
        gc.collect()
        growers = sum(type(each).__name__ == "Booster" for each in gc.get_objects())
        return growers + len(dask_worker.data) + len(getattr(dask_worker, "gbdt_mailboxes", ()))

    for _ in range(100):
        if not any(client.run(count_leftovers).values()):
            return
        time.sleep(0.1)
    pytest.fail(f"The workers still hold {client.run(count_leftovers)}.")


def test_two_fits_share_one_thread_per_worker(client):
    def fit(seed):
        rows = scattered(client, X), scattered(client, Y)
        return gbdt.dask.train(client, *rows, random_state=seed, **SETTINGS)

    with ThreadPoolExecutor(2) as threads:
        for seed, model in enumerate(threads.map(fit, range(2))):
            expected = gbdt.train(X, Y, random_state=seed, **SETTINGS)
            np.testing.assert_array_equal(model.predict(X), expected.predict(X))


def test_cancelling_keeps_the_rounds_and_frees_the_workers(client):
    def interrupt(progress):
        if progress.round == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        gbdt.dask.train(client, *recomputable(), callbacks=[interrupt], **SETTINGS)
    assert caught.value.model.n_rounds == 3
    assert_freed(client)


@pytest.mark.parametrize(("rank", "extra"), [(0, {}), (1, FOLDS)])
def test_training_resumes_after_a_worker_is_killed(client, rank, extra):
    seen, settings = [], SETTINGS | extra
    callbacks = [kill_at(client, 7, rank, seen)]
    model = gbdt.dask.train(client, *recomputable(), callbacks=callbacks, **settings)
    expected = gbdt.train(X, Y, **settings)
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))
    assert model.history == expected.history
    assert seen == list(range(1, 9))
    assert model.metadata["dask"]["resumed_rounds"] == 7 * extra.get("n_folds", 1)


def test_rows_that_are_gone_give_an_error_with_the_rounds_done(client):
    rows = scattered(client, X), scattered(client, Y)
    with pytest.raises(gbdt.dask.WorkersLostError, match="cannot recompute") as caught:
        gbdt.dask.train(client, *rows, callbacks=[kill_at(client, 3, 0, [])], **SETTINGS)
    expected = gbdt.train(X, Y, **SETTINGS | {"n_estimators": 3})
    np.testing.assert_array_equal(caught.value.model.predict(X), expected.predict(X))
