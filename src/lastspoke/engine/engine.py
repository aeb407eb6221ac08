"""What all the handles of one memory share."""

import weakref
from numbers import Integral

from lastspoke.engine.leases import LeaseKeeper
from lastspoke.errors import InvalidInput, LastspokeError
from lastspoke.formats.common import sendable
from lastspoke.learning.embedding import Embedding
from lastspoke.learning.worker import Worker, logger
from lastspoke.limits import Limits
from lastspoke.messages.tokens import Counter, estimate_tokens
from lastspoke.operation import Operation
from lastspoke.recall.embedder import Embedder
from lastspoke.recall.search import Searcher
from lastspoke.store.database import Database


class Engine:
    def __init__(
        self,
        database: Database,
        embedder: Embedder | None,
        count_tokens: Counter | None,
        limits: Limits,
        *,
        background: bool,
        cache_bytes: int,
    ) -> None:
        self.database, self.limits = database, limits
        self.count = _checked(count_tokens) if count_tokens else estimate_tokens
        self.searcher = Searcher(database, embedder, cache_bytes)
        self.leases = LeaseKeeper(database)
        self.worker = Worker(
            database, [Embedding(embedder)] if embedder else [], background=background
        )
        self._closing = False
        # So that a memory that is dropped without `close` does not leave its thread behind.
        weakref.finalize(self, self.worker.stop)

    def close(self, timeout: float | None) -> Operation[None]:
        if self._closing:
            return
        self._closing = True
        try:
            self.worker.stop()
            if self.worker.started:
                self.worker.join(5 if timeout is None else min(timeout, 5))
                yield from self.worker.flush(timeout, wait_for_others=False)
        except LastspokeError as error:
            # Nothing is lost, and raising would hide the error that may be ending the `with`.
            logger.warning("Closing with work still queued: %s", error)
        finally:
            self.leases.release_all()
            self.database.close()


def _checked(count: Counter) -> Counter:
    def checked(text: str) -> int:
        tokens: object = count(sendable(text))
        if not isinstance(tokens, Integral) or int(tokens) < 0:
            raise InvalidInput(f"count_tokens must return a whole number, not {tokens!r:.40}.")
        return int(tokens)

    return checked
