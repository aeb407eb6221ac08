"""Embeds a turn's input on another core, from its beginning until its search needs it."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from lastspoke.process import PerProcess
from lastspoke.recall.embedders.embedder import Asked, Embedder


class Ahead(NamedTuple):
    text: str
    asked: "Future[Asked | None]"
    process: int  # a fork has no thread to finish it

    def stands_for(self, text: str) -> bool:
        """Not if it is still queued behind other turns', as doing it here is then quicker."""
        return not self.asked.cancel() and (text, os.getpid()) == (self.text, self.process)


class _Thread(PerProcess):
    def _reset(self) -> None:
        self.pool = ThreadPoolExecutor(1, thread_name_prefix="lastspoke-query")


_thread = _Thread()


def start(embedder: Embedder, text: str) -> Ahead | None:
    try:
        return Ahead(text, _thread.pool.submit(embedder.embed_query, text), os.getpid())
    except RuntimeError:  # the interpreter is ending
        return None
