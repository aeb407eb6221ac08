"""Starts queued jobs, each on a thread of its own: in the background, and for `flush`."""

import asyncio
import atexit
import math
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from lastspoke.errors import LastspokeError, ModelError, StorageError
from lastspoke.learning.job import LEASE, Task, logger, run_job
from lastspoke.operation import Operation, event_loop, run, this_thread
from lastspoke.process import PerProcess
from lastspoke.store import work
from lastspoke.store.database import Database
from lastspoke.store.work import Due

_IDLE_POLL = 5.0  # for work that has fallen due, or that other processes left
_PAUSE = 0.05  # lets a burst of writes become one job
_SHORTEST_PAUSE = 0.002
_PASSED_OVER = 0.2  # seconds until a locked owner's jobs are tried again
_STUCK = 1.0  # seconds of waiting for a lock, after which a job leaves its place to another
_WIND_DOWN = 30.0  # seconds, as for `close`
_LAST_JOBS = 5.0  # seconds, for aborted jobs to return to the queue


class Worker(PerProcess):
    """Claims queued jobs and runs them on threads.

    In the background, a locked owner's jobs are passed over so that they hold up nobody else's.

    `chores` runs before the jobs, and its argument says whether a caller is waiting for it.
    `release` frees the files and connections of a memory that was dropped without being closed.
    """

    def __init__(
        self,
        database: Database,
        tasks: Sequence[Task],
        chores: Callable[[bool], None],
        release: Callable[[], None],
        *,
        background: bool,
    ) -> None:
        self._database, self._tasks, self._chores = database, tasks, chores
        self._background, self._stopped, self._aborted = background, False, False
        self.poll, self._winding_down = _IDLE_POLL, False
        self._release, self._named_at = release, -math.inf
        super().__init__()
        _workers.add(self)

    def _reset(self) -> None:
        self._thread: threading.Thread | None = None
        self._running: dict[threading.Thread, Task] = {}
        self._waiting: dict[threading.Thread, float] = {}  # for a lock, and since when
        self._passed_over: dict[int, float] = {}  # owners, and until when
        self._event_loop: asyncio.AbstractEventLoop | None = None
        self._lock, self._claiming = threading.Lock(), threading.Lock()
        self._wakes: queue.SimpleQueue[float] = queue.SimpleQueue()  # safe in a finalizer

    @property
    def started(self) -> bool:
        return self._thread is not None

    def start(self, *, even_without_background: bool = False) -> None:
        self._event_loop = event_loop.get() or self._event_loop
        with self._lock:
            wanted = self._background or even_without_background
            if wanted and not self._thread and not self._stopped:
                self._thread = threading.Thread(
                    target=self._loop, name="lastspoke-worker", daemon=True
                )
                self._thread.start()

    def wake(self) -> None:
        self.start()
        self._nudge(_PAUSE)

    def stop(self) -> None:
        """Starts no more jobs in the background."""
        self._stopped = True
        self._wakes.put(0)

    def wind_down(self) -> None:
        """Has the background thread do what `close` would and end, for a memory never closed."""
        if self._database.outlives_process and not self._stopped:
            self._winding_down = True
            self.stop()
        elif not self._winding_down:
            self.abort()

    def abandon(self) -> None:
        """Winds down and then releases, once nothing refers to the memory.

        The collector may call this on any thread, which may hold any of the database's locks.
        So the release is left to a thread of its own.
        """
        if self._stopped:
            return
        self.wind_down()
        with suppress(RuntimeError):  # the interpreter is ending
            threading.Thread(
                target=self._release_when_idle, name="lastspoke-end", daemon=True
            ).start()

    def abort(self) -> None:
        """Stops the worker, and makes the running jobs return to the queue."""
        self._aborted = True
        self.stop()

    def join(self, timeout: float, *, jobs_too: bool = True) -> None:
        deadline = time.monotonic() + timeout
        if self._thread:
            self._thread.join(timeout)
        for thread in list(self._running) if jobs_too else ():
            with suppress(RuntimeError):  # it has not been started yet
                thread.join(max(deadline - time.monotonic(), 0))

    def flush(self, timeout: float | None, *, closing: bool = False) -> Operation[bool]:
        """Runs the jobs that are due, and returns False if time ran out first.

        With `closing`, it skips jobs that are backing off or that another worker holds.
        """
        self._event_loop = event_loop.get() or self._event_loop
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        errors, unwiped = [], None
        try:
            self._chores(not closing)
        except StorageError as error:  # a reader that holds up a wipe need not hold up the jobs
            unwiped = error
        self._name_jobs()
        for task in self._tasks:  # in order, as one may queue work for the next
            with self._database.read() as tx:
                began = work.now(tx)
            due, pause = Due(began, 1, began) if closing else Due(began, began, 0), _SHORTEST_PAUSE
            while self._any_untried(task, due):
                if time.monotonic() >= deadline or self._aborted:
                    return False
                ours = task in list(self._running.values())
                if self._start_next(task, due):
                    pause = _SHORTEST_PAUSE
                    yield 0  # where an async caller can be cancelled
                elif ours or task.preparing() or (not closing and task.ready()):
                    yield (pause := min(pause * 1.2, _PAUSE))
                elif not task.preparing():  # asking whether it is ready may have started that
                    break
            with self._database.read() as tx:
                errors += work.errors_since(tx, task.remit(), began)
        if unwiped:
            raise unwiped
        if errors:
            message = f"{len(errors)} background job(s) failed and stay queued: {errors[0]}"
            raise ModelError(message, kind=errors[0].kind)
        return True

    def _nudge(self, pause: float) -> None:
        if self._thread and self._wakes.empty():
            self._wakes.put(pause)

    def _name_jobs(self) -> None:
        """Gives their namespace to the jobs that the previous release queues during a deploy."""
        self._named_at = time.monotonic()
        with self._database.read() as tx:
            owners = work.owners_without_namespace(tx)
        for owner in owners:
            with self._database.write(sync=False) as tx:
                work.set_namespace(tx, owner)

    def _any_untried(self, task: Task, due: Due) -> bool:
        with self._database.read() as tx:
            return work.any_untried(tx, task.remit(), due)

    def _loop(self) -> None:
        failing, pause = False, _PAUSE
        while True:
            time.sleep(pause)
            if self._stopped:
                return self._finish_up() if self._winding_down else None
            try:
                if time.monotonic() >= self._named_at + self.poll:
                    self._name_jobs()
                self._chores(False)
                for task in self._tasks:
                    while not self._stopped and self._start_next(task, None):
                        pass
                failing = False
            except LastspokeError as error:
                if not failing and not self._stopped:
                    logger.warning("Background work is paused: %s", error)
                failing = True
            is_held_up = self._passed_over or self._waiting
            soon, pause = is_held_up or any(task.preparing() for task in self._tasks), 0
            with suppress(queue.Empty):
                pause = self._wakes.get(timeout=_PAUSE if soon else self.poll)

    def _release_when_idle(self) -> None:
        self.join(_WIND_DOWN + _LAST_JOBS)
        self._release()

    def _finish_up(self) -> None:
        try:
            if not run(self.flush(_WIND_DOWN, closing=True)):
                logger.warning("Ending with work still queued. The next run goes on with it.")
        except (LastspokeError, RuntimeError) as error:  # Python may refuse to start a thread now
            logger.warning("Ending with work still queued: %s", error)
        finally:
            self.abort()

    def _start_next(self, task: Task, due: Due | None) -> bool:
        """Returns whether there was a job to try, and room for it."""
        with self._claiming:
            now = time.monotonic()
            self._passed_over = {o: until for o, until in self._passed_over.items() if until > now}
            threads = [each for each, its in list(self._running.items()) if its is task]
            working = [each for each in threads if now - self._waiting.get(each, now) < _STUCK]
            if len(working) >= task.concurrency:
                return False
            remit = task.remit()
            with self._database.read() as tx:
                key = work.next_due(tx, remit, due, but=() if due else self._passed_over)
            if key is None or not task.ready():
                return False
            with self._database.write(sync=False) as tx:  # a lost claim only frees the job
                job = work.claim(tx, remit, due, key, LEASE)
            if job:
                thread = threading.Thread(
                    target=self._run, args=[task, job], name="lastspoke-job", daemon=True
                )
                self._running[thread] = task
                thread.start()
            else:
                self._passed_over[key.owner] = time.monotonic() + _PASSED_OVER
        return True

    def _run(self, task: Task, job: work.Job) -> None:
        event_loop.set(self._event_loop)
        this_thread.step_aside = self._step_aside
        try:
            run_job(self._database, task, job, lambda: self._aborted)
        finally:
            del self._running[threading.current_thread()]
            self._nudge(0)

    @contextmanager
    def _step_aside(self) -> Iterator[None]:
        self._waiting[threading.current_thread()] = time.monotonic()
        self._nudge(0)
        try:
            yield
        finally:
            del self._waiting[threading.current_thread()]


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


@atexit.register
def _end_all() -> None:
    """Stops the workers at exit, as a daemon thread in native code could abort the process."""
    workers = list(_workers)
    is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    try:
        for worker in () if is_interrupted else workers:
            worker.wind_down()
        deadline = time.monotonic() + _WIND_DOWN + 1
        for worker in () if is_interrupted else workers:
            worker.join(max(deadline - time.monotonic(), 0), jobs_too=False)
    finally:
        for worker in workers:
            worker.abort()
        for worker in workers:
            worker.join(_LAST_JOBS)
