"""Runs blocking work off the event loop.

Cancelling a call returns at once. A write that already has its user's lock runs to its end, and
any other is rolled back, so a cancelled write lands whole or not at all. Only a step's work and
its result are waited for, by `to_the_end`.
"""

import asyncio
import inspect
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from lastspoke.operation import Call, Operation, cancellation, event_loop

P = ParamSpec("P")
T = TypeVar("T")


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    cancelled, loop = threading.Event(), asyncio.get_running_loop()

    def work() -> T:
        cancellation.set(cancelled)  # in this call's own copy of the context
        event_loop.set(loop)
        return function(*args, **kwargs)

    try:
        return await asyncio.to_thread(work)
    except asyncio.CancelledError:
        cancelled.set()
        raise


async def drive(operation: Operation[T], on_abandon: Callable[[], None] | None = None) -> T:
    """One thread hop for each step, and no thread while it waits.

    If it is cancelled or fails, `on_abandon` runs on a thread, after any step still in flight.
    """
    stepping = threading.Lock()

    def step(answer: object) -> tuple[bool, Any]:
        with stepping:
            try:
                return False, operation.send(answer)
            except StopIteration as stop:
                return True, stop.value

    def abandon() -> None:
        with stepping:
            operation.close()
        if on_abandon:
            on_abandon()

    answer: object = None
    try:
        while True:
            done, value = await in_thread(step, answer)
            if done:
                result: T = value
                return result
            answer = await (_call(value) if callable(value) else asyncio.sleep(value))
    except (Exception, asyncio.CancelledError):
        asyncio.get_running_loop().run_in_executor(None, abandon)
        raise


async def even_if_cancelled(function: Callable[[], None]) -> None:
    await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, function))


async def to_the_end(function: Callable[[], T]) -> T:
    """As `even_if_cancelled`, and the cancellation waits for it."""
    future = asyncio.ensure_future(asyncio.to_thread(function))
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.gather(future, return_exceptions=True)
        raise


async def _call(function: Callable[[], object]) -> object:
    """Calls the application's function, which may block, or give something to await."""
    if isinstance(function, Call):
        return await function.awaited()
    result = (
        function() if inspect.iscoroutinefunction(function) else await asyncio.to_thread(function)
    )
    return await result if inspect.isawaitable(result) else result
