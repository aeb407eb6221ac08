"""The job that gives new messages and notes their vectors."""

from collections.abc import Callable

from lastspoke.messages.note import Note
from lastspoke.recall.embedder import Embedder
from lastspoke.recall.search import look_up
from lastspoke.store import entries, work
from lastspoke.store.database import Database
from lastspoke.store.work import Job, Remit

_BATCH = 32


class Embedding:
    concurrency = 1

    def __init__(self, database: Database, embedder: Embedder) -> None:
        self._database, self._embedder = database, embedder

    def remit(self) -> Remit:
        return Remit([work.EMBED])

    def ready(self) -> bool:
        return self._embedder.ready()

    def preparing(self) -> bool:
        return self._embedder.downloading

    def run(self, job: Job, still_wanted: Callable[[], bool]) -> None:
        owner, producer = job.key.owner, self._embedder.producer
        with self._database.read() as tx:
            pending = entries.unembedded(tx, owner, producer, _BATCH)
            items = look_up(tx, owner, pending.values())

        vectors = {}
        for entry, place in pending.items():
            if not still_wanted():
                break
            text, item = items[place]
            if not isinstance(item, Note):
                text = f"{item.message.name or item.message.role}: {text}"
            vectors[entry] = self._embedder.embed(text)

        with self._database.write() as tx:
            if work.still_held(tx, job):
                entries.insert_vectors(tx, owner, producer, vectors)
                if not entries.unembedded(tx, owner, producer, 1):
                    work.finish(tx, job)
                    return
            work.requeue(tx, job)
