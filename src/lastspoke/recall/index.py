"""One owner's searchable messages and notes, as arrays. It only grows; a retired row is masked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from lastspoke.messages import codec
from lastspoke.recall.query import Speaker
from lastspoke.store.entries import Entry


class Column:
    """An array with room to grow."""

    def __init__(self, dtype: DTypeLike, width: tuple[int, ...] = ()) -> None:
        self._buffer = np.empty((0, *width), dtype)
        self.values: NDArray[Any] = self._buffer

    def extend(self, more: ArrayLike) -> None:
        more = np.asarray(more, self._buffer.dtype)
        start, end = len(self.values), len(self.values) + len(more)
        if end > len(self._buffer):
            self._buffer = np.empty((end + end // 4, *self._buffer.shape[1:]), self._buffer.dtype)
            self._buffer[:start] = self.values
        self._buffer[start:end] = more
        self.values = self._buffer[:end]

    @property
    def nbytes(self) -> int:
        return self._buffer.nbytes


class Index:
    def __init__(self, epoch: int) -> None:
        self.epoch = epoch
        self.last_entry = self.last_vector = 0
        self.speakers: dict[Speaker, int] = {}
        # A row for each message.
        self.entry = Column(np.int64)
        self.place = Column(np.int64)
        self.time = Column(np.int64)
        self.speaker = Column(np.int32)
        self.length = Column(np.int32)
        self.alive = Column(np.bool_)
        # A row for each occurrence of a term. They are scanned, so adding needs no sorting.
        self.term = Column(np.uint32)
        self.term_row = Column(np.int32)
        # A row for each message that has been embedded.
        self.vector = Column(np.int8)
        self.vector_row = Column(np.int32)
        self.vector_norm = Column(np.float32)

    def __len__(self) -> int:
        return len(self.entry.values)

    @property
    def nbytes(self) -> int:
        columns = [value for value in vars(self).values() if isinstance(value, Column)]
        return sum(column.nbytes + 300 for column in columns) + 200 * len(self.speakers)

    def add_entries(self, entries: Sequence[Entry]) -> None:
        if not entries:
            return
        live = [entry for entry in entries if entry.terms is not None]
        lengths = np.array([len(entry.terms or b"") // 4 for entry in live], np.int64)
        self.term.extend(np.frombuffer(b"".join(entry.terms or b"" for entry in live), "<u4"))
        self.term_row.extend(np.repeat(np.arange(len(self), len(self) + len(live)), lengths))
        self.length.extend(lengths)
        self.entry.extend([entry.number for entry in live])
        self.place.extend([place_key(*entry.place) for entry in live])
        self.time.extend([entry.created_at for entry in live])
        self.speaker.extend([self._speaker(entry) for entry in live])
        self.alive.extend(np.ones(len(live)))
        if retired := [entry.replaces for entry in entries if entry.replaces]:
            self.alive.values[np.isin(self.entry.values, retired)] = False
        self.last_entry = entries[-1].number

    def add_vectors(self, vectors: Sequence[tuple[int, bytes]]) -> None:
        if not vectors:
            return
        entries, blobs = zip(*vectors, strict=True)
        matrix = np.frombuffer(b"".join(blobs), np.int8).reshape(len(blobs), -1)
        if not self.last_vector:
            self.vector = Column(np.int8, matrix.shape[1:])
        self.vector.extend(matrix)
        self.vector_row.extend(np.searchsorted(self.entry.values, entries))
        self.vector_norm.extend(np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=np.int32)))
        self.last_vector = entries[-1]

    def cosines(self, vector: bytes) -> NDArray[np.float64]:
        """For each row; NaN where there is no vector yet."""
        query = np.frombuffer(vector, np.int8)
        products = np.einsum("ij,j->i", self.vector.values, query, dtype=np.int32)
        cosines = np.full(len(self), np.nan)
        norms = self.vector_norm.values * np.linalg.norm(query.astype(np.float32))
        cosines[self.vector_row.values] = products / norms
        return cosines

    def occurrences(self, terms: Sequence[int]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each occurrence of one of the sorted `terms`: its row, and which of them it is."""
        wanted = np.array(terms, np.uint32)
        found = np.isin(self.term.values, wanted)
        rows = self.term_row.values[found].astype(np.int64)
        return rows, np.searchsorted(wanted, self.term.values[found])

    def _speaker(self, entry: Entry) -> int:
        name = codec.unpack(entry.speaker) if entry.speaker else None
        return self.speakers.setdefault((entry.role, name), len(self.speakers))


def place_key(conversation: int, seq: int) -> int:
    """One number that sorts messages by conversation, then in the order said."""
    return conversation << 32 | seq
