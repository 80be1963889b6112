"""Messages between the workers of one fit, over Dask's own worker-to-worker connections."""

import asyncio
import pickle
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

from gbdt.peers.group import Peers, Value

CLIENT = -1  # As the sender of a message.
SECONDS_BETWEEN_CHECKS = 0.1


class Abandoned(KeyboardInterrupt):
    """Unwinds training on a worker as Ctrl-C would, so it carries the model so far too."""


class Mailbox:
    """One attempt's messages on one worker. It lives from `open_mailbox` to `close_mailbox`."""

    def __init__(self, n_peers: int) -> None:
        senders = range(CLIENT, n_peers)
        self.inbox: dict[int, SimpleQueue[bytes]] = {sender: SimpleQueue() for sender in senders}
        self.reports: asyncio.Queue[bytes] = asyncio.Queue()  # For the client.
        self.is_closed = False


def _mailboxes(worker: Any) -> dict[str, Mailbox]:
    mailboxes: dict[str, Mailbox] = vars(worker).setdefault("gbdt_mailboxes", {})
    return mailboxes


# Functions with a `dask_worker` are for `Client.run`, and so run in the worker's event loop.


def open_mailbox(attempt: str, n_peers: int, dask_worker: Any) -> None:
    def handle(attempt: str, sender: int, message: bytes) -> None:
        deliver(attempt, sender, message, dask_worker)

    _mailboxes(dask_worker)[attempt] = Mailbox(n_peers)
    dask_worker.handlers["gbdt_deliver"] = handle


def deliver(attempt: str, sender: int, message: bytes, dask_worker: Any) -> None:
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


class Workers(Peers):
    """The peers of the task ``key``, which runs on ``worker``."""

    def __init__(
        self, worker: Any, key: str, attempt: str, addresses: list[str], journal: list[Any]
    ) -> None:
        self.worker, self.key, self.attempt, self.addresses = worker, key, attempt, addresses
        self.rank, self.size = addresses.index(worker.address), len(addresses)
        self.mailbox = _mailboxes(worker).get(attempt)
        self.journal, self.n_recalled = list(journal), 0
        self.n_exchanges = self.n_bytes_sent = 0

    def reduce(self, value: Value, merge: Callable[[Value, Value], Value]) -> Value:
        """Recursive doubling: swap with the peer whose rank differs in each bit in turn."""
        self.check()
        self.n_exchanges += 1
        # Ranks beyond a power of two leave their value with a lower one, and wait for the result.
        core = 1 << (self.size.bit_length() - 1)
        partner = self.rank ^ core
        if self.rank >= core:
            self._send(partner, value)
            return self.receive(partner)  # type: ignore[no-any-return]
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

    def recall(self) -> Any:
        if self.n_recalled == len(self.journal):
            return None
        self.n_recalled += 1
        return self.journal[self.n_recalled - 1]

    def record(self, trees: Any) -> None:
        self.check()
        self.journal.append(trees)
        self.n_recalled += 1

    def report(self, news: Any) -> None:
        """Leave a message for the client to fetch."""
        self.worker.loop.add_callback(self.check().reports.put_nowait, pickle.dumps(news))

    def receive(self, sender: int) -> Any:
        while True:
            try:
                message = self.check().inbox[sender].get(timeout=SECONDS_BETWEEN_CHECKS)
            except Empty:
                continue
            return pickle.loads(message)

    def check(self) -> Mailbox:
        """Give up if the attempt was called off, or its client or this worker has gone."""
        task = self.worker.state.tasks.get(self.key)
        is_wanted = task is not None and task.state != "cancelled"
        is_closing = self.worker.status.name in ("closing", "closed", "failed")
        if self.mailbox is None or self.mailbox.is_closed or is_closing or not is_wanted:
            raise Abandoned
        return self.mailbox

    def _send(self, receiver: int, value: Any) -> None:
        # A connection pool keeps no order, so each message is acknowledged before the next leaves.
        message = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        self.n_bytes_sent += len(message)
        sending = asyncio.run_coroutine_threadsafe(
            self._post(receiver, message), self.worker.loop.asyncio_loop
        )
        try:
            while True:
                try:
                    if not sending.result(SECONDS_BETWEEN_CHECKS):
                        raise Abandoned
                    return
                except TimeoutError:
                    self.check()
        finally:
            sending.cancel()

    async def _post(self, receiver: int, message: bytes) -> bool:
        try:
            await self.worker.rpc(self.addresses[receiver]).gbdt_deliver(
                attempt=self.attempt, sender=self.rank, message=message
            )
        except OSError:
            return False
        return True
