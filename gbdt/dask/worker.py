"""The task that each worker runs: `gbdt.train` on its own rows, among its peers."""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import distributed

from gbdt.dask.exchange import CLIENT, Abandoned, Workers, close_mailbox
from gbdt.dask.partitions import Share
from gbdt.model.model import Model
from gbdt.training.monitor import Progress
from gbdt.training.train import train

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

    def __init__(self, peers: Workers, has_callbacks: bool) -> None:
        self.peers, self.has_callbacks = peers, has_callbacks
        self.n_reported, self.due = len(peers.journal), 0.0

    def __call__(self, progress: Progress) -> bool:
        peers, now = self.peers, time.monotonic()
        if peers.rank == 0 and (self.has_callbacks or now >= self.due):
            news = peers.journal[self.n_reported :]
            model = progress.model()
            peers.report(Report(self.n_reported, news, model, progress.round, progress.metrics))
            self.n_reported = len(peers.journal)
            self.due = now + max(SECONDS_BETWEEN_REPORTS, 50 * (time.monotonic() - now))
        return self.has_callbacks and bool(peers.max(peers.rank == 0 and peers.receive(CLIENT)))


def train_share(
    key: str, rank: int, job: Job, shares: list[Share], partitions: list[list[Any]]
) -> Report:
    """``shares`` and ``partitions`` are for the training rows, then for any ``eval_set``."""
    worker = distributed.get_worker()
    # Two fits that each held one worker's only thread would wait for each other for ever.
    distributed.secede()
    peers = Workers(worker, key, rank, job.attempt, job.addresses, job.journal)
    n_jobs = job.parameters.get("n_jobs") or worker.state.nthreads
    try:
        rows, *eval_sets = map(Share.join, shares, partitions)
        with peers.joined():
            model = train(
                **rows,
                eval_set=eval_sets[0] if eval_sets else None,
                callbacks=[Reporter(peers, job.has_callbacks)],
                **job.parameters | {"n_jobs": n_jobs},
            )
    except Abandoned as interrupt:
        worker.loop.add_callback(close_mailbox, job.attempt, worker)  # The client may be gone.
        return Report(0, peers.journal, getattr(interrupt, "model", None))
    finally:
        peers.hang_up()
    model.metadata["dask"] = {
        "workers": peers.size,
        "resumed_rounds": len(job.journal),
        "exchanges": peers.n_exchanges,
        "bytes_sent": peers.n_bytes_sent,
    }
    return Report(0, [], model if peers.rank == 0 else None, is_final=True)
