"""Messages between the workers of one fit, over Dask's own worker-to-worker connections."""

import asyncio
import pickle
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from distributed.comm import connect
from distributed.protocol import to_serialize
from numpy.typing import NDArray

from gbdt.distributed.cluster import Cluster
from gbdt.runtime.communicator import Value

CLIENT = -1  # As the sender of a message.
ENDING = b""  # As a report: the task is about to return.
LARGE = 2**16  # In bytes. A smaller array is quicker to pickle.
SECONDS_BETWEEN_CHECKS = 0.1


class Abandoned(KeyboardInterrupt):
    """Unwinds training on a worker as Ctrl-C would, so it carries the model so far too."""


class Mailbox:
    """One attempt's messages on one worker. It lives from `open_mailbox` to `close_mailbox`."""

    def __init__(self, n_workers: int) -> None:
        senders = range(CLIENT, n_workers)
        self.inbox: dict[int, SimpleQueue[Any]] = {sender: SimpleQueue() for sender in senders}
        self.reports: asyncio.Queue[bytes] = asyncio.Queue()  # For the client.
        self.is_closed = False


def _mailboxes(worker: Any) -> dict[str, Mailbox]:
    mailboxes: dict[str, Mailbox] = vars(worker).setdefault("gbdt_mailboxes", {})
    return mailboxes


# Functions with a `dask_worker` are for `Client.run`, and so run in the worker's event loop.


def open_mailbox(attempt: str, n_workers: int, dask_worker: Any) -> None:
    async def listen(comm: Any, attempt: str, sender: int) -> None:
        """Keep the connection, which spares each message the worker's dispatch."""
        with suppress(OSError):
            while True:
                (message,) = await comm.read()
                deliver(attempt, sender, message, dask_worker)

    _mailboxes(dask_worker)[attempt] = Mailbox(n_workers)
    dask_worker.handlers["gbdt_listen"] = listen


def deliver(attempt: str, sender: int, message: Any, dask_worker: Any) -> None:
    if mailbox := _mailboxes(dask_worker).get(attempt):
        mailbox.inbox[sender].put(message)


async def next_report(attempt: str, seconds: float, dask_worker: Any) -> bytes | None:
    mailbox = _mailboxes(dask_worker).get(attempt) or Mailbox(0)
    try:
        return await asyncio.wait_for(mailbox.reports.get(), seconds)
    except TimeoutError:
        return None


def close_mailbox(attempt: str, dask_worker: Any) -> None:
    if mailbox := _mailboxes(dask_worker).pop(attempt, None):
        mailbox.is_closed = True


class Workers(Cluster):
    """The communicator of the task ``key``, which runs on ``worker``."""

    def __init__(
        self,
        worker: Any,
        key: str,
        rank: int,
        attempt: str,
        addresses: list[str],
        journal: list[Any],
    ) -> None:
        self.worker, self.key, self.attempt, self.addresses = worker, key, attempt, addresses
        super().__init__(rank, len(addresses), journal)
        self.mailbox = _mailboxes(worker).get(attempt)
        self.n_exchanges = self.n_bytes_sent = 0
        self.lines: dict[int, _Line] = {}

    def reduce(self, value: Value, merge: Callable[[Value, Value], Value]) -> Value:
        """Recursive doubling: swap with the worker whose rank differs in each bit in turn."""
        self.check()
        self.n_exchanges += 1
        # Ranks beyond a power of two leave their value with a lower one, and wait for the result.
        core = 1 << (self.size.bit_length() - 1)
        partner = self.rank ^ core
        if self.rank >= core:
            self._send(partner, value)
            return copy(self.receive(partner))  # type: ignore[no-any-return]  # See `_Line.hold`.
        if partner < self.size:
            value = merge(value, self.receive(partner))
        for bit in range(core.bit_length() - 1):
            other = self.rank ^ (1 << bit)
            self._send(other, value)
            theirs = self.receive(other)
            value = merge(value, theirs) if self.rank < other else merge(theirs, value)
        if partner < self.size:
            self._send(partner, value)
        return value

    def next_round(self, ensemble: Any) -> Any:
        self.check()
        return super().next_round(ensemble)

    def report(self, news: Any) -> None:
        """Leave a message for the client to fetch."""
        self.worker.loop.add_callback(self.check().reports.put_nowait, pickle.dumps(news))

    def receive(self, sender: int) -> Any:
        while True:
            try:
                message = self.check().inbox[sender].get(timeout=SECONDS_BETWEEN_CHECKS)
            except Empty:
                continue
            return pickle.loads(message) if isinstance(message, bytes) else message

    def check(self) -> Mailbox:
        """Give up if the attempt was called off, or its client or this worker has gone."""
        task = self.worker.state.tasks.get(self.key)
        is_wanted = task is not None and task.state != "cancelled"
        is_closing = self.worker.status.name in ("closing", "closed", "failed")
        if self.mailbox is None or self.mailbox.is_closed or is_closing or not is_wanted:
            raise Abandoned
        return self.mailbox

    def hang_up(self) -> None:
        for line in self.lines.values():
            line.send(None)
        if self.mailbox:
            self.worker.loop.add_callback(self.mailbox.reports.put_nowait, ENDING)

    def _send(self, receiver: int, value: Any) -> None:
        if receiver not in self.lines:
            opening = {"op": "gbdt_listen", "attempt": self.attempt, "sender": self.rank}
            self.lines[receiver] = _Line(self.worker, self.addresses[receiver], self.check())
            self.lines[receiver].send(opening | {"reply": False})
        if isinstance(value, np.ndarray) and value.dtype.kind in "fu" and value.nbytes > LARGE:
            message, size = to_serialize(self.lines[receiver].hold(value)), value.nbytes
        else:
            message = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
            size = len(message)
        self.n_bytes_sent += size
        self.lines[receiver].send([message])


class _Line:
    """One connection to another worker, so messages keep their order and need no reply."""

    def __init__(self, worker: Any, address: str, mailbox: Mailbox) -> None:
        self.loop, self.mailbox = worker.loop.asyncio_loop, mailbox
        self.outbox: asyncio.Queue[Any] = asyncio.Queue()
        self.held = [np.empty(0), np.empty(0)]
        self.task = asyncio.run_coroutine_threadsafe(self._serve(worker, address), self.loop)

    def hold(self, values: NDArray[Any]) -> NDArray[Any]:
        """Copy an array, since Dask sends its own memory, later, or shares it within a process.

        Fresh memory is slow, so two copies take turns. The receiver is done with the older one,
        having answered the newer.
        """
        self.held.reverse()
        if (self.held[0].shape, self.held[0].dtype) != (values.shape, values.dtype):
            self.held[0] = np.empty(values.shape, values.dtype)
        self.held[0][:] = values
        return self.held[0]

    def send(self, message: Any) -> None:
        """None ends the connection, after what was sent before."""
        with suppress(RuntimeError):  # The worker's loop has closed, which `check` will notice.
            self.loop.call_soon_threadsafe(self.outbox.put_nowait, message)

    async def _serve(self, worker: Any, address: str) -> None:
        try:
            comm = await connect(address, **worker.connection_args)
        except OSError:
            self.mailbox.is_closed = True
            return
        comm.allow_offload = False  # Messages are serialised already, so a thread gains nothing.
        watching = asyncio.create_task(self._watch(comm))
        with suppress(OSError):
            while message := await self.outbox.get():
                await comm.write(message)
        watching.cancel()
        await comm.close()

    async def _watch(self, comm: Any) -> None:
        """Nothing ever comes back, so reading ends only if the connection breaks."""
        with suppress(OSError):
            await comm.read()
        self.mailbox.is_closed = True
