"""Brings the rows that search loads up to date with an embedder, and with this release's terms.

It works in short transactions and without the queue, whose jobs a worker with another embedder
would take for done. So it can run beside the application, and be stopped and run again.
"""

from collections.abc import Iterator
from typing import NamedTuple

from lastspoke.learning.embedding import embed_next
from lastspoke.recall import terms
from lastspoke.recall.embedders.embedder import Embedder
from lastspoke.recall.texts import look_up
from lastspoke.store import entries, owners, vectors
from lastspoke.store.database import Database

_PAGE = 500


class Reindexing(NamedTuple):
    database: Database
    embedder: Embedder | None
    namespace: str | None  # None is all

    def unembedded(self) -> int:
        """How many messages and notes have no vectors yet."""
        total = 0
        for owner in self._owners() if self.embedder else ():
            with self.database.read() as tx:
                total += vectors.count_unembedded(tx, owner, self._producer)
        return total

    def embed(self) -> Iterator[int]:
        """Yields how many it has just embedded."""
        for owner in self._owners() if self.embedder else ():
            while (embedded := self._embed_next(owner)) is not None:
                yield embedded

    def renew_terms(self) -> int:
        renewed, producer = 0, terms.producer()
        for owner in self._owners():
            after = 0
            while True:
                with self.database.write() as tx:
                    owners.epoch_of(tx, owner, lock=True)
                    if not (old := entries.with_other_terms(tx, owner, producer, after, _PAGE)):
                        break
                    items = look_up(tx, owner, old.values())
                    new = {
                        n: terms.pack_terms(items[at][0]) for n, at in old.items() if at in items
                    }
                    entries.set_terms(tx, owner, producer, new)
                renewed, after = renewed + len(new), max(old)
        return renewed

    def delete(self, *, own: bool) -> int:
        """Deletes this embedder's vectors, or else all others. Returns how many."""
        deleted = 0
        for owner in self._owners():
            with self.database.read() as tx:
                doomed = [p for p in vectors.producers(tx, owner) if (p == self._producer) == own]
            while doomed:
                with self.database.write() as tx:
                    owners.epoch_of(tx, owner, lock=True)
                    deleted += (count := vectors.delete_newest(tx, owner, doomed[-1]))
                    owners.new_epoch(tx, owner)  # or a batch in flight would land beyond a gap
                if not count:
                    doomed.pop()
        return deleted

    @property
    def _producer(self) -> str:
        return self.embedder.producer if self.embedder else ""

    def _embed_next(self, owner: int) -> int | None:
        assert self.embedder
        with self.database.read() as tx:
            epoch = owners.epoch_of(tx, owner)
        if not (made := embed_next(self.database, self.embedder, owner, lambda: True)):
            return None
        with self.database.write() as tx:
            if owners.epoch_of(tx, owner, lock=True) != epoch:  # something has been forgotten
                return 0
            vectors.insert(tx, owner, self._producer, made)
        return len(made)

    def _owners(self) -> Iterator[int]:
        last = 0
        while True:
            with self.database.read() as tx:
                page = entries.owners_after(tx, self.namespace, last, _PAGE)
            if not page:
                return
            yield from page
            last = page[-1]
