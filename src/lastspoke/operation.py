"""Work that may have to wait, written once for blocking and async callers.

An operation is a generator. It does its database work between yields. It yields a number of
seconds to pause, or an application's function whose result it needs. `run` drives it on the
calling thread; `lastspoke.aio` drives the same generator without holding a thread while it waits.
"""

import inspect
import time
from collections.abc import Callable, Generator
from typing import TypeAlias, TypeVar

from lastspoke.errors import InvalidInput

T = TypeVar("T")

Request: TypeAlias = float | Callable[[], object]
Operation: TypeAlias = Generator[Request, object, T]


def run(operation: Operation[T]) -> T:
    answer: object = None
    while True:
        try:
            request = operation.send(answer)
        except StopIteration as stop:
            result: T = stop.value
            return result
        if not callable(request):
            answer = None
            time.sleep(request)
        elif inspect.iscoroutine(answer := request()):
            answer.close()
            raise InvalidInput("Memory cannot await a coroutine function. Use AsyncMemory.")
