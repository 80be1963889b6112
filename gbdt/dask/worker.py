"""The task that each worker runs: `gbdt.train` on its own rows, in step with the others."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import distributed

from gbdt.auto.parameters import read_parameters
from gbdt.auto.train import fit
from gbdt.dask.exchange import CLIENT, Abandoned, Workers, close_mailbox
from gbdt.dask.partitions import Share
from gbdt.fit.monitor import Progress
from gbdt.model.model import Model

SECONDS_BETWEEN_REPORTS = 1.0


@dataclass(frozen=True)
class Job:
    attempt: str
    addresses: list[str]
    parameters: dict[str, Any]
    journal: list[Any]  # The rounds that earlier attempts finished.
    has_callbacks: bool


class Report(NamedTuple):
    """A worker's news for the client."""

    journal_start: int
    journal: list[Any]  # From that round on.
    model: Model | None
    round: int = 0
    metrics: dict[str, float] | None = None
    is_final: bool = False


class Reporter:
    """A callback that keeps the client up to date, and lets its callbacks stop the fit."""

    def __init__(self, cluster: Workers, has_callbacks: bool) -> None:
        self.cluster, self.has_callbacks = cluster, has_callbacks
        self.n_reported, self.due = len(cluster.journal), 0.0

    def __call__(self, progress: Progress) -> bool:
        cluster, now = self.cluster, time.monotonic()
        if cluster.rank == 0 and (self.has_callbacks or now >= self.due):
            news = cluster.journal[self.n_reported :]
            model = progress.model()
            cluster.report(Report(self.n_reported, news, model, progress.round, progress.metrics))
            self.n_reported = len(cluster.journal)
            self.due = now + max(SECONDS_BETWEEN_REPORTS, 50 * (time.monotonic() - now))
        if not self.has_callbacks:
            return False
        return bool(cluster.max(cluster.rank == 0 and cluster.receive(CLIENT)))


def train_share(
    key: str, rank: int, job: Job, shares: list[Share], partitions: list[list[Any]]
) -> Report:
    """``shares`` and ``partitions`` are for the training rows, then for any ``eval_set``."""
    worker = distributed.get_worker()
    # Two fits that each held one worker's only thread would wait for each other for ever.
    distributed.secede()
    cluster = Workers(worker, key, rank, job.attempt, job.addresses, job.journal)
    n_jobs = job.parameters.get("n_jobs") or worker.state.nthreads
    try:
        data, *eval_sets = map(partial(Share.join, cluster=cluster), shares, partitions)
        # One progress bar is enough.
        overrides = {"n_jobs": n_jobs} | ({"verbose": False} if rank else {})
        given, eval_set = read_parameters(job.parameters | overrides), next(iter(eval_sets), None)
        model = fit(given, data, eval_set, [Reporter(cluster, job.has_callbacks)], cluster)
    except Abandoned as interrupt:
        worker.loop.add_callback(close_mailbox, job.attempt, worker)  # The client may be gone.
        return Report(0, cluster.journal, getattr(interrupt, "model", None))
    finally:
        cluster.hang_up()
    model.metadata["dask"] = {
        "workers": cluster.size,
        "resumed_rounds": len(job.journal),
        "rounds": cluster.n_rounds,
        "exchanges": cluster.n_exchanges,
        "bytes_sent": cluster.n_bytes_sent,
    }
    return Report(0, [], model if cluster.rank == 0 else None, is_final=True)
