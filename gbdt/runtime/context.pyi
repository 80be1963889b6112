from gbdt.runtime.communicator import Communicator
from gbdt.runtime.thread_pool import ThreadPool

class Context:
    threads: ThreadPool
    communicator: Communicator
    is_alone: bool
    def __init__(
        self, threads: ThreadPool | None = None, communicator: Communicator | None = None
    ) -> None: ...
    def single(self) -> Context: ...
    def in_step(self) -> Context: ...
    def share_out(
        self, n_tasks: int, most_each: int | None = None
    ) -> tuple[ThreadPool, list[Context]]: ...
