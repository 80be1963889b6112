import pytest


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    # Three is no power of two, so every kind of step in an exchange is taken.
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with distributed.Client(n_workers=3, threads_per_worker=2, **options) as client:
        yield client
