"""Keeps recently used indexes in memory, level with the database, and searches them."""

import threading
from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lastspoke.messages.message import Place, Record, speech
from lastspoke.messages.note import Note
from lastspoke.process import PerProcess
from lastspoke.recall import terms
from lastspoke.recall.embedder import Embedder
from lastspoke.recall.hit import Found, Signals
from lastspoke.recall.query import Query
from lastspoke.store import entries, log, notes, owners
from lastspoke.store.database import Database
from lastspoke.store.dialect import Transaction
from lastspoke.store.entries import Entry
from lastspoke.store.owners import OwnerKey

if TYPE_CHECKING:  # this loads numpy, which a process that only writes never needs
    from lastspoke.recall.index import Index


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    index: "Index | None" = None
    nbytes: int = 0


class Searcher(PerProcess):
    def __init__(self, database: Database, embedder: Embedder | None, cache_bytes: int) -> None:
        self._database, self._embedder, self._cache_bytes = database, embedder, cache_bytes
        super().__init__()

    def _reset(self) -> None:
        self._slots: OrderedDict[OwnerKey, _Slot] = OrderedDict()  # least recently used first
        self._lock = threading.Lock()
        self.nbytes = 0

    def search(
        self,
        user: OwnerKey,
        query: Query,
        limit: int,
        *,
        relevant_only: bool = False,
        excluding: Collection[Place] = (),
        and_after: Place | None = None,
    ) -> list[Found]:
        """The best first. `and_after` also excludes the rest of that place's conversation."""
        import numpy as np

        from lastspoke.recall.index import place_key
        from lastspoke.recall.ranking import rank

        with self._lock:
            slot = self._slots.setdefault(user, _Slot())
            self._slots.move_to_end(user)
        try:
            with slot.lock:
                owner = self._catch_up(slot, user)
                if owner is None or (index := slot.index) is None:
                    return []
                places = index.place.values
                allowed = index.alive.values & ~np.isin(places, [place_key(*p) for p in excluding])
                if and_after:
                    end = place_key(and_after.conversation + 1, 0)
                    allowed &= (places <= place_key(*and_after)) | (places >= end)
                vector = None
                if (
                    index.last_vector
                    and allowed.any()
                    and self._embedder
                    and self._embedder.ready()
                ):
                    vector = self._embedder.embed(query.text)
                ranked = rank(index, query, vector, allowed, limit, relevant_only=relevant_only)
        finally:
            self._account(user, slot)
        return self.fetch(owner, ranked)

    def fetch(
        self, owner: int, ranked: list[tuple[Place, Signals]], excluding: Collection[Place] = ()
    ) -> list[Found]:
        """Text always comes from the database, so what was taken back is never shown."""
        if not (places := [place for place, _ in ranked if place not in excluding]):
            return []
        with self._database.read() as tx:
            items = look_up(tx, owner, places)
        found = [Found(at, *items[at], signals) for at, signals in ranked if at in items]
        return [each for each in found if each.text]

    def drop(self, owner: OwnerKey) -> None:
        with self._lock:
            if slot := self._slots.pop(owner, None):
                self.nbytes -= slot.nbytes

    def _catch_up(self, slot: _Slot, user: OwnerKey) -> int | None:
        from lastspoke.recall.index import Index

        index, slot.index = slot.index, None  # a failure halfway leaves nothing half loaded
        with self._database.read() as tx:
            owner = owners.find(tx, user)
            if owner is None:
                return None
            if index is None or index.epoch != owner.epoch or index.last_entry > owner.last_entry:
                index = Index(owner.epoch)
            if index.last_entry < owner.last_entry:
                new = entries.after(tx, owner.id, index.last_entry)
                index.add_entries(_with_our_terms(tx, owner.id, new))
            if self._embedder and index.last_vector < index.last_entry:
                producer = self._embedder.producer
                index.add_vectors(entries.vectors_after(tx, owner.id, producer, index.last_vector))
        slot.index = index
        return owner.id

    def _account(self, user: OwnerKey, slot: _Slot) -> None:
        """Evicts until the cache fits. The index in use stays, even if it alone is too large."""
        index = slot.index
        with self._lock:
            if self._slots.get(user) is not slot:
                return
            nbytes = 0 if index is None else index.nbytes
            self.nbytes += nbytes - slot.nbytes
            slot.nbytes = nbytes
            if index is None and not slot.lock.locked():
                del self._slots[user]
            while self.nbytes > self._cache_bytes and len(self._slots) > 1:
                self.nbytes -= self._slots.popitem(last=False)[1].nbytes


def look_up(
    tx: Transaction, owner: int, places: Collection[Place]
) -> dict[Place, tuple[str, Record | Note]]:
    """The message or current note at each place that still has one, with its searchable text."""
    noted = {place: entry for place in places if (entry := entries.note_entry(place))}
    records = log.by_place(tx, owner, (place for place in places if place not in noted))
    found = notes.by_entry(tx, owner, list(noted.values()))
    return {
        **{place: (speech(record.message), record) for place, record in records.items()},
        **{place: (found[at].text, found[at]) for place, at in noted.items() if at in found},
    }


def _with_our_terms(tx: Transaction, owner: int, new: list[Entry]) -> list[Entry]:
    """Terms from another release or stemmer would not match a query's, so they are made again."""
    producer = terms.producer()
    foreign = [
        entry.place for entry in new if entry.terms is not None and entry.terms_by != producer
    ]
    if not foreign:
        return new
    texts = {place: text for place, (text, _) in look_up(tx, owner, foreign).items()}
    return [
        entry._replace(terms=terms.pack_terms(texts[entry.place]))
        if entry.terms is not None and entry.place in texts
        else entry
        for entry in new
    ]
