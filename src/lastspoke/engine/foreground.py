"""Tells background work when the application's own calls need the processor."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from lastspoke.process import PerProcess

_BUSY, _LONGEST_WAIT = 0.025, 0.1  # seconds
_CROWD = 4  # so many writes at once mean that they arrive faster than they are served


class Foreground(PerProcess):
    """The application's calls. They count as busy just after a search, or while writes pile up."""

    def _reset(self) -> None:
        self._busy_until = 0.0
        self._writers: set[int] = set()  # by thread

    def note_busy(self) -> None:
        self._busy_until = time.monotonic() + _BUSY

    @contextmanager
    def writing(self) -> Iterator[None]:
        self._writers.add(thread := threading.get_ident())
        if len(self._writers) >= _CROWD:
            self.note_busy()
        try:
            yield
        finally:
            self._writers.discard(thread)

    def give_way(self) -> None:
        """Pauses background work while the foreground is busy, but never for long."""
        latest = time.monotonic() + _LONGEST_WAIT
        while (seconds := min(self._busy_until, latest) - time.monotonic()) > 0:
            time.sleep(seconds)
