"""The client's side of a fit: start a task on each worker, watch them, and resume after a loss."""

import pickle
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import distributed

from gbdt._warnings import warn
from gbdt.auto.parameters import loss_of, read_parameters
from gbdt.auto.plan import draw_seed
from gbdt.auto.train import warn_of_fits
from gbdt.dask import exchange
from gbdt.dask.pairing import pair
from gbdt.dask.partitions import Share, Summary, assign, check_summaries, summarise
from gbdt.dask.worker import Job, Report, train_share
from gbdt.dataset.dataset import unpack_eval_set
from gbdt.fit.monitor import Callback, Progress, check_callbacks
from gbdt.model.model import Model

POLL_SECONDS = 0.01
SECONDS_BETWEEN_LOOKS = 0.5  # At a running fit. Each look takes time from the first worker.
SECONDS_TO_WIND_DOWN = 5.0
SECONDS_WITHOUT_WORKERS = 30.0
MOST_FRUITLESS_ATTEMPTS = 3
_WHERE = ("", "eval_set's ")
_LOST = (CancelledError, distributed.KilledWorker)  # What a task raises if its worker is lost.


class WorkersLostError(RuntimeError):
    """Training cannot go on without what a lost worker held. ``model`` has the rounds done."""

    model: Model | None = None


def train(
    client: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    group: Any = None,
    eval_set: Any = None,
    callbacks: Sequence[Callback] | None = None,
    **parameters: Any,
) -> Model:
    """Fit on Dask arrays or DataFrames, and return the model that `gbdt.train` would.

    The arguments are those of `gbdt.train`. ``y``, ``sample_weight``, ``offset`` and ``group``
    name columns of ``X``, or are Dask collections partitioned as it is. ``n_jobs`` counts each
    worker's threads, and ``callbacks`` run here.

    If a worker is lost, training resumes from the last finished round. If its rows cannot be
    recomputed, `WorkersLostError` carries the rounds done as its ``model``, as Ctrl-C does.
    """
    if not isinstance(client, distributed.Client) or client.asynchronous:
        raise TypeError(f"client must be a synchronous distributed.Client, but it is {client!r}.")
    given = read_parameters(parameters)
    check_callbacks(callbacks)
    tables = [{"X": X, "y": y, "sample_weight": sample_weight, "offset": offset, "group": group}]
    tables += [] if eval_set is None else [unpack_eval_set(eval_set)]
    delayed = list(map(pair, tables, _WHERE))
    parameters["random_state"] = draw_seed(given.random_state)  # One for all workers and attempts.
    fit = _ClusterFit(client, parameters, callbacks or ())
    try:
        return _with_warnings(fit.run(delayed))
    except (KeyboardInterrupt, WorkersLostError) as error:
        error.model = fit.model  # type: ignore[union-attr]
        error.add_note("Any rounds done so far are in this exception's .model.")
        raise
    finally:
        fit.tables.clear()  # A traceback must not keep the partitions on the workers.


def _with_warnings(model: Model) -> Model:
    """A worker's own warnings only reach its log."""
    for position, reading in model.schema.readings.items():
        if reading.is_guess:
            warn(
                f"The column {model.schema.key(position)!r} is ambiguous, and is read in the "
                f"format {reading.format!r}. State its format in column_kinds."
            )
    warn_of_fits([model])
    return model


class _ClusterFit:
    def __init__(
        self, client: Any, parameters: dict[str, Any], callbacks: Sequence[Callback]
    ) -> None:
        self.client, self.parameters, self.callbacks = client, parameters, callbacks
        self.tables: list[list[Any]] = []  # Futures of the partitions: training, then validation.
        self.tasks: dict[str, Any] = {}  # By worker, in order of rank.
        self.journal: list[Any] = []
        self.model: Model | None = None
        self.has_queries = loss_of(read_parameters(parameters)).needs_queries
        self.stops: dict[int, bool] = {}  # What the callbacks said after each round.

    def run(self, delayed: list[list[Any]]) -> Model:
        self.tables = [self.client.compute(partitions) for partitions in delayed]
        n_fruitless = 0
        while n_fruitless < MOST_FRUITLESS_ATTEMPTS:
            n_rounds, attempt = len(self.journal), f"gbdt-train-{uuid.uuid4().hex}"
            try:
                if self._start(attempt) and self._watch(attempt):
                    assert self.model is not None
                    return self.model
            finally:
                self._wind_down(attempt)
            n_fruitless = 0 if len(self.journal) > n_rounds else n_fruitless + 1
        raise WorkersLostError(
            f"Workers were lost {n_fruitless} times without finishing a round. They may be short "
            "of memory or unable to reach each other: see their logs."
        )

    def _summaries(self) -> list[list[Summary]]:
        """Wait for the partitions, which Dask recomputes if they were lost."""
        futures: list[Any] = []
        try:
            futures += [
                self.client.map(
                    summarise, table, where=where, has_queries=self.has_queries, pure=False
                )
                for table, where in zip(self.tables, _WHERE, strict=False)
            ]
            last_seen = time.monotonic()
            while not all(future.done() for table in futures for future in table):
                if self.client.nthreads():
                    last_seen = time.monotonic()
                if time.monotonic() > last_seen + SECONDS_WITHOUT_WORKERS:
                    raise WorkersLostError("The cluster has no workers. Start some, and try again.")
                time.sleep(POLL_SECONDS)
            return [self.client.gather(table) for table in futures]
        except _LOST as error:
            raise WorkersLostError(
                "Some partitions were lost or cancelled, and Dask cannot recompute them. Load the "
                "rows from storage rather than scattering them, or replicate them."
            ) from error
        finally:
            futures.clear()

    def _start(self, attempt: str) -> bool:
        """Return False if a worker was lost meanwhile."""
        shares: dict[str, list[Share]] = {}
        for table, summaries, where in zip(self.tables, self._summaries(), _WHERE, strict=False):
            check_summaries(summaries, where)
            who_has, sizes = self.client.who_has(table), [each.n_rows for each in summaries]
            holders = [list(who_has.get(future.key, ())) for future in table]
            if not all(holders):
                return False
            # The workers that hold training rows take part, and validation rows come to them.
            workers = list(shares) or sorted({address for each in holders for address in each})
            for worker, held in assign(holders, sizes, workers).items():
                if held or worker in shares:
                    shares.setdefault(worker, []).append(Share(sizes, held, summaries[0].no_rows))
        job = Job(attempt, list(shares), self.parameters, self.journal, bool(self.callbacks))
        self.tasks = dict.fromkeys(shares)
        opened = self._run_on(list(shares), exchange.open_mailbox, attempt, len(shares))
        if len(opened) < len(shares):
            return False
        for rank, (worker, own) in enumerate(shares.items()):
            key = f"{attempt}-{rank}"
            parts = [[t[p] for p in s.held] for t, s in zip(self.tables, own, strict=True)]
            self.tasks[worker] = self.client.submit(
                train_share, key, rank, job, own, parts, key=key, workers=[worker]
            )
        return True

    def _watch(self, attempt: str) -> bool:
        """Return whether the fit finished. Raises what a worker's task raised."""
        first, seconds = next(iter(self.tasks)), SECONDS_BETWEEN_LOOKS
        while True:
            news = self._run_on([first], exchange.next_report, attempt, seconds).get(first)
            if news == exchange.ENDING:
                seconds = POLL_SECONDS
            elif news:
                self._answer(attempt, first, pickle.loads(news))
            if self._finished(first):
                return True
            if not self.tasks.keys() <= self.client.nthreads().keys():
                return False
            for worker, task in self.tasks.items():
                if task.status == "error" and not isinstance(task.exception(), _LOST):
                    error = task.exception().with_traceback(task.traceback())
                    error.add_note(f"On the worker {worker}. Row numbers count its own rows.")
                    raise error
                if task.done() and not ((report := self._result(task)) and report.is_final):
                    return False

    def _finished(self, first: str) -> bool:
        report = self._result(self.tasks[first])
        if report and report.is_final and report.model:
            self._note(report)
            return True
        return False

    @staticmethod
    def _result(task: Any) -> Report | None:
        if task is not None and task.status == "finished":
            with suppress(TimeoutError, CancelledError):
                return task.result(timeout=SECONDS_TO_WIND_DOWN)  # type: ignore[no-any-return]
        return None

    def _note(self, report: Report) -> None:
        if report.journal_start + len(report.journal) >= len(self.journal) or report.is_final:
            self.journal = self.journal[: report.journal_start] + report.journal
            n_rounds = self.model.n_rounds if self.model else 0
            if report.model and (report.is_final or report.model.n_rounds >= n_rounds):
                self.model = report.model
                # A worker's thread count says nothing about where the model will predict.
                self.model.n_jobs = self.model.parameters["n_jobs"] = self.parameters.get("n_jobs")

    def _answer(self, attempt: str, worker: str, report: Report) -> None:
        self._note(report)
        if not (self.callbacks and (model := report.model)):
            return
        if report.round not in self.stops:  # A resumed fit goes through its rounds again.
            progress = Progress(report.round, report.metrics or {}, lambda: model)
            self.stops[report.round] = any([call(progress) for call in self.callbacks])  # noqa: C419
        stop = pickle.dumps(self.stops[report.round])
        self._run_on([worker], exchange.deliver, attempt, exchange.CLIENT, stop)

    def _wind_down(self, attempt: str) -> None:
        """Stop the attempt's tasks, keep the rounds that they finished, and release them."""
        try:
            alive = self._run_on(list(self.tasks), exchange.close_mailbox, attempt)
            tasks = [self.tasks[worker] for worker in alive if self.tasks[worker] is not None]
            with suppress(TimeoutError, CancelledError), self.client.as_current():
                distributed.wait(tasks, timeout=SECONDS_TO_WIND_DOWN)
            for report in filter(None, map(self._result, tasks)):
                if not report.is_final:
                    self._note(report)
        finally:
            for task in filter(None, self.tasks.values()):
                task.release()
            self.tasks = {}

    def _run_on(self, workers: list[str], function: Any, *arguments: Any) -> dict[str, Any]:
        """Return the results from those of the workers that can be reached."""
        alive = sorted(self.client.nthreads().keys() & workers)
        if not alive:
            return {}
        results = self.client.run(function, *arguments, workers=alive, on_error="return")
        for result in results.values():
            if isinstance(result, Exception) and not isinstance(result, OSError):
                raise result
        return {worker: each for worker, each in results.items() if not isinstance(each, OSError)}
