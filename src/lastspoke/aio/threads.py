"""The threads that run async callers' database work, shared fairly between users.

Only a few calls run at once, and fewer for any one user. The others wait without a thread, and
users take turns. A call that waits for a lock steps aside: it keeps its thread, but no longer
counts as running.

A call that computes for long takes the interpreter's lock from everyone else. So its user runs one
call at a time, and while other users are active, rests between queued calls. Within the call, each
loop that is `paced` gives way to the others' calls.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from lastspoke.operation import this_thread
from lastspoke.process import PerProcess

_RUNNING, _RUNNING_FOR_ONE = 12, 2
_THREADS, _THREADS_FOR_ONE = 256, 16  # with those that have stepped aside
_COSTLY = 0.05  # seconds of processor time in one call
_ONE_AT_A_TIME = 2  # seconds after a costly call
_REST, _LONGEST_REST = 2, 1.0  # times the processor time of the last call, and seconds
_LONGEST_WAY, _OWN_SLICE = 0.1, 0.01  # seconds of giving way, and of work that is then owed to it
# A long call sleeps briefly now and then, so that the event loop can take in other users' requests.
# Python's own switching is not enough. A thread that makes many quick system calls frees the
# interpreter's lock at each, and takes it back before a waiting thread has woken up.
_SHORT_SLEEP, _BETWEEN_SLEEPS = 0.0001, 0.002  # seconds
_BETWEEN_CALLS = 0.003  # seconds in which a request's next call usually follows its last


class _Call(NamedTuple):
    function: Callable[[], None]
    lane: "_Lane"
    queued_at: float


@dataclass(eq=False)
class _Lane:
    """One owner's calls. A call that has no owner gets a lane to itself."""

    owner: Hashable
    queue: deque[_Call] = field(default_factory=deque)
    running: int = 0
    threads: int = 0
    is_costly: bool = False
    costly_at: float = 0
    is_resting: bool = False

    @property
    def has_room(self) -> bool:
        most = 0 if self.is_resting else 1 if self.is_costly else _RUNNING_FOR_ONE
        return self.running < most and self.threads < _THREADS_FOR_ONE

    def charge(self, seconds: float) -> None:
        """Notes the processor time that one of the lane's calls took."""
        if seconds >= _COSTLY:
            self.is_costly, self.costly_at = True, time.monotonic()
        elif time.monotonic() > self.costly_at + _ONE_AT_A_TIME:
            self.is_costly = False


class Threads(PerProcess):
    """Runs each call on a thread, as soon as both its owner and the process have room for it."""

    def _reset(self) -> None:
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="lastspoke-async")
        self._lock = threading.Lock()
        self._lanes: dict[Hashable, _Lane] = {}
        self._waiting: dict[_Lane, None] = {}  # the lanes that have a queue, in the order to serve
        self._running = self._threads = 0
        self._ordinary_calls = 0  # that have been submitted for owners who are not costly
        self._giving_way: set[int] = set()  # the threads whose call has proved long
        self._ordinary_ended = 0.0

    def submit(self, function: Callable[[], None], owner: Hashable) -> None:
        """Queues a function, which must report its own outcome and raise nothing."""
        with self._lock:
            lane = self._lanes.get(owner) or _Lane(owner)
            if owner is not None:
                self._lanes[owner] = lane
                self._ordinary_calls += not lane.is_costly
            lane.queue.append(_Call(function, lane, time.monotonic()))
            self._waiting[lane] = None
            call = self._admit()
        self._start(call)

    def _admit(self) -> _Call | None:
        """Takes the next call that may run, and sends its lane to the back."""
        if self._running >= _RUNNING or self._threads >= _THREADS:
            return None
        if (lane := next((each for each in self._waiting if each.has_room), None)) is None:
            return None
        call = lane.queue.popleft()
        del self._waiting[lane]
        if lane.queue:
            self._waiting[lane] = None
        self._count(lane, running=1, threads=1)
        return call

    def _count(self, lane: _Lane, *, running: int, threads: int = 0) -> None:
        lane.running, self._running = lane.running + running, self._running + running
        lane.threads, self._threads = lane.threads + threads, self._threads + threads
        if not (lane.threads or lane.queue):
            self._lanes.pop(lane.owner, None)

    def _start(self, call: _Call | None) -> None:
        if call:
            self._pool.submit(self._work, [call])  # in a list, or the pool would keep it alive

    def _work(self, first: list[_Call]) -> None:
        call: _Call | None = first.pop()
        while call:
            before, others = time.thread_time(), self._ordinary_calls
            self._run(call)
            spent = time.thread_time() - before
            with self._lock:
                if call.lane.is_costly and call.lane.queue and self._ordinary_calls > others:
                    self._rest(call.lane, min(spent * _REST, _LONGEST_REST))
                call.lane.charge(spent)
                self._giving_way.discard(threading.get_ident())
                if not call.lane.is_costly:
                    self._ordinary_ended = time.monotonic()
                self._count(call.lane, running=-1, threads=-1)
                call = self._admit()

    def _run(self, call: _Call) -> None:
        this_thread.owner, this_thread.queued = call.lane.owner, time.monotonic() - call.queued_at
        this_thread.step_aside = partial(self._step_aside, call.lane)
        this_thread.give_way = self._way_giver(call.lane)
        call.function()

    def _way_giver(self, lane: _Lane) -> Callable[[], None]:
        """Returns what a call's long loops use to wait, for a while, until ordinary calls end."""
        works_until = time.thread_time() + (0 if lane.is_costly else _COSTLY)

        def give_way() -> None:
            nonlocal works_until
            if time.thread_time() < works_until:
                return
            self._giving_way.add(threading.get_ident())
            time.sleep(_SHORT_SLEEP)
            works_until = time.thread_time() + _BETWEEN_SLEEPS
            latest = time.monotonic() + _LONGEST_WAY
            while self._has_ordinary_work():
                if time.monotonic() > latest:
                    works_until = time.thread_time() + _OWN_SLICE
                    return
                time.sleep(_BETWEEN_CALLS)

        return give_way

    def _has_ordinary_work(self) -> bool:
        is_between = time.monotonic() < self._ordinary_ended + _BETWEEN_CALLS
        return is_between or self._running > len(self._giving_way)

    def _rest(self, lane: _Lane, seconds: float) -> None:
        def resume() -> None:
            with self._lock:
                lane.is_resting = False
                calls = list(iter(self._admit, None))
            for call in calls:
                self._start(call)

        timer = threading.Timer(seconds, resume)
        timer.daemon = True
        with suppress(RuntimeError):  # no thread can be started, so the lane goes on at once
            timer.start()
            lane.is_resting = True

    @contextmanager
    def _step_aside(self, lane: _Lane) -> Iterator[None]:
        with self._lock:
            self._count(lane, running=-1)
            call = self._admit()
        try:
            with suppress(RuntimeError):  # the interpreter is exiting, and starts no more threads
                self._start(call)
            yield
        finally:
            with self._lock:
                self._count(lane, running=1)
