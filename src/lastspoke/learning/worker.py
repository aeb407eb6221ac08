"""Runs queued work: on a thread of its own, and for whoever calls `flush`."""

import atexit
import logging
import math
import queue
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from lastspoke.errors import LastspokeError, ModelError, StorageError
from lastspoke.operation import Operation
from lastspoke.process import PerProcess
from lastspoke.store import work
from lastspoke.store.database import Database
from lastspoke.store.work import Job

_LEASE = 15.0
_IDLE_POLL = 5.0  # for work that other processes left behind
_PAUSE = 0.05  # lets a burst of writes become one job
_LONGEST_BACKOFF = 3600

logger = logging.getLogger("lastspoke")


class Task(Protocol):
    """One kind of work. Kinds that a worker has no task for stay queued for one that has."""

    kind: str

    def ready(self) -> bool:
        """Whether it can run now. Asked only when there is work, so it may load a model."""

    def preparing(self) -> bool:
        """Whether it is worth waiting for."""

    def run(self, database: Database, job: Job, interrupted: Callable[[], bool]) -> None:
        """Does the slow part outside any transaction, then finishes or requeues the job."""


class Worker(PerProcess):
    def __init__(self, database: Database, tasks: Sequence[Task], *, background: bool) -> None:
        self._database, self._tasks = database, tasks
        self._background = background and bool(tasks)
        self._stopped = False
        super().__init__()
        _workers.add(self)

    def _reset(self) -> None:
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()  # safe to use from a finalizer

    @property
    def started(self) -> bool:
        return self._thread is not None

    def start(self) -> None:
        with self._lock:
            if self._background and not self._thread and not self._stopped:
                self._thread = threading.Thread(
                    target=self._loop, name="lastspoke-worker", daemon=True
                )
                self._thread.start()

    def wake(self) -> None:
        self.start()
        if self._thread and self._wakes.empty():
            self._wakes.put(None)

    def stop(self) -> None:
        self._stopped = True
        self._wakes.put(None)

    def join(self, timeout: float) -> None:
        if self._thread:
            self._thread.join(timeout)

    def flush(self, timeout: float | None, *, wait_for_others: bool = True) -> Operation[bool]:
        """Returns False if time ran out first."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        with self._database.read() as tx:
            began = work.now(tx)
        for task in self._tasks:
            while self._any_untried(task, began):
                if time.monotonic() >= deadline:
                    return False
                if self._run_next(task, began, lambda: time.monotonic() >= deadline):
                    yield 0  # where an async caller can be cancelled
                elif task.preparing() or (wait_for_others and task.ready()):
                    yield _PAUSE
                elif not task.preparing():  # asking whether it is ready may have started that
                    break
        with self._database.read() as tx:
            errors = [e for task in self._tasks for e in work.errors_since(tx, task.kind, began)]
        if errors:
            raise ModelError(f"{len(errors)} background job(s) failed and stay queued: {errors[0]}")
        return True

    def _any_untried(self, task: Task, flush_at: int) -> bool:
        with self._database.read() as tx:
            return work.any_untried(tx, task.kind, flush_at)

    def _loop(self) -> None:
        failing = False
        while not self._stopped:
            time.sleep(_PAUSE)
            try:
                for task in self._tasks:
                    while not self._stopped and self._run_next(task, None, lambda: self._stopped):
                        pass
                failing = False
            except LastspokeError as error:
                if not failing and not self._stopped:
                    logger.warning("Background work is paused: %s", error)
                failing = True
            preparing = any(task.preparing() for task in self._tasks)
            with suppress(queue.Empty):
                self._wakes.get(timeout=_PAUSE if preparing else _IDLE_POLL)

    def _run_next(self, task: Task, flush_at: int | None, interrupted: Callable[[], bool]) -> bool:
        """Returns whether there was a job to try."""
        with self._database.read() as tx:
            key = work.next_due(tx, task.kind, flush_at=flush_at)
        if key is None or not task.ready():
            return False
        with self._database.write() as tx:
            job = work.claim(tx, key, _LEASE)
        if job is None:
            return True
        try:
            task.run(self._database, job, interrupted)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            with self._database.write() as tx:
                work.fail(tx, job, cause, retry_in=min(2**job.attempts, _LONGEST_BACKOFF))
            if isinstance(error, StorageError):
                raise
            logger.warning("A background %s job failed and will be retried: %s", task.kind, cause)
        return True


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A daemon thread that is in native code when the interpreter ends can abort the process."""
    workers = list(_workers)
    for worker in workers:
        worker.stop()
    for worker in workers:
        worker.join(5)
