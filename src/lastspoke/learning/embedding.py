"""The job that gives new messages their vectors."""

from collections.abc import Callable

from lastspoke.messages.message import speech
from lastspoke.recall.embedder import Embedder
from lastspoke.store import entries, log, work
from lastspoke.store.database import Database
from lastspoke.store.work import Job

_BATCH = 32  # about a second at most, well inside a job's lease


class Embedding:
    kind = work.EMBED

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder

    def ready(self) -> bool:
        return self._embedder.ready()

    def preparing(self) -> bool:
        return self._embedder.downloading

    def run(self, database: Database, job: Job, interrupted: Callable[[], bool]) -> None:
        owner, producer = job.key.owner, self._embedder.producer
        with database.read() as tx:
            pending = entries.unembedded(tx, owner, producer, _BATCH)
            records = log.by_place(tx, owner, pending.values())

        vectors = {}
        for entry, place in pending.items():
            if interrupted():
                break
            message = records[place].message
            vectors[entry] = self._embedder.embed(
                f"{message.name or message.role}: {speech(message)}"
            )

        with database.write() as tx:
            if work.still_held(tx, job):
                entries.insert_vectors(tx, owner, producer, vectors)
                if not entries.unembedded(tx, owner, producer, 1):
                    work.finish(tx, job)
                    return
            work.requeue(tx, job)
