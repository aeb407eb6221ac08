"""One owner's searchable messages and notes, as arrays. It only grows; a retired row is masked."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from lastspoke.messages import codec
from lastspoke.recall import traits
from lastspoke.recall.query import Speaker
from lastspoke.store.entries import Loaded

Array: TypeAlias = NDArray[Any]

_NO_TRAITS = traits.PERSONAL | traits.MOST_DAYS << traits.DAYS_SHIFT


class Column:
    """An array with room to grow."""

    def __init__(self, dtype: DTypeLike, width: tuple[int, ...] = ()) -> None:
        self._buffer = np.empty((0, *width), dtype)
        self.values: Array = self._buffer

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
        return self._buffer.nbytes + 300


class Vectors:
    """A row for each passage, in the order of the entries."""

    def __init__(self, size: int) -> None:
        self.values, self.norm = Column(np.int8, (size,)), Column(np.float32)
        self.row = Column(np.int32)  # in the index

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.norm.nbytes + self.row.nbytes

    def add(self, rows: Array, blobs: Sequence[bytes]) -> None:
        size = self.values.values.shape[1]
        counts = np.fromiter(map(len, blobs), np.int64) // size
        matrix = np.frombuffer(b"".join(blobs), np.int8).reshape(-1, size)
        self.values.extend(matrix)
        self.row.extend(np.repeat(rows, counts))
        squares = np.einsum("ij,ij->i", matrix, matrix, dtype=np.int32)
        self.norm.extend(np.sqrt(np.maximum(squares, 1)))

    def cosines(self, unit: Array) -> Array:
        # Not `@`, whose threads would fight the embedder's for the cores.
        cosines: Array = np.einsum("ij,j->i", self.values.values, unit) / self.norm.values
        return cosines


class Index:
    def __init__(self, owner: int, epoch: int) -> None:
        self.owner, self.epoch, self.last_entry = owner, epoch, 0
        self.speakers: dict[Speaker, int] = {}
        # A row for each message.
        self.entry = Column(np.int64)
        self.place = Column(np.int64)
        self.time = Column(np.int64)
        self.speaker = Column(np.int32)
        self.length = Column(np.int32)
        self.traits = Column(np.int32)
        self.alive = Column(np.bool_)
        # A row for each occurrence of a term. They are scanned, so adding needs no sorting.
        self.term = Column(np.uint32)
        self.term_row = Column(np.int32)
        # Each embedded message's first passage, and the others of the long ones.
        self.size = self.last_vector = self.last_later = 0
        self.first, self.later = Vectors(0), Vectors(0)

    def __len__(self) -> int:
        return len(self.entry.values)

    @property
    def nbytes(self) -> int:
        parts = (each for each in vars(self).values() if isinstance(each, Column | Vectors))
        return sum(part.nbytes for part in parts) + 200 * len(self.speakers)

    def add_entries(self, new: Loaded) -> None:
        self.last_entry, retired = new.number[-1], list(filter(None, new.replaces))
        if None in new.terms:
            live = [each is not None for each in new.terms]
            new = Loaded._make(list(compress(field, live)) for field in new)
        packed: Sequence[bytes] = new.terms  # type: ignore[assignment]
        terms = np.frombuffer(b"".join(packed), "<u4")
        lengths = np.fromiter(map(len, packed), np.int64) // 4
        rows = np.repeat(np.arange(len(packed)), lengths)
        last = (np.cumsum(lengths) - 1)[lengths > 0]
        tagged = last[terms[last] >= traits.TAG]
        own_traits = np.full(len(packed), _NO_TRAITS)
        own_traits[rows[tagged]] = terms[tagged] - traits.TAG
        lengths[rows[tagged]] -= 1

        self.term.extend(terms)
        self.term_row.extend(rows + len(self))
        self.length.extend(lengths)
        self.traits.extend(own_traits)
        self.entry.extend(new.number)
        self.place.extend(new.place)
        self.time.extend(new.created_at)
        said_by = list(zip(new.role, new.speaker, strict=True))
        numbers = {each: self._speaker(*each) for each in dict.fromkeys(said_by)}
        self.speaker.extend(list(map(numbers.__getitem__, said_by)))
        self.alive.extend(np.ones(len(packed)))
        if retired:
            self.alive.values[np.isin(self.entry.values, retired)] = False

    def add_vectors(
        self, first: Sequence[tuple[int, bytes]], later: Sequence[tuple[int, bytes]]
    ) -> None:
        """Those of another size than the first are from another model, whatever their producer."""
        if not self.size:
            self.size = len(first[0][1])
            self.first, self.later = Vectors(self.size), Vectors(self.size)
        self._add(self.first, [each for each in first if len(each[1]) == self.size])
        self._add(self.later, [each for each in later if not len(each[1]) % self.size])
        self.last_vector = first[-1][0]
        self.last_later = later[-1][0] if later else self.last_later

    def occurrences(self, terms: Sequence[int], rows: Array) -> tuple[Array, Array]:
        """For each occurrence of one of the sorted `terms`: in which of `rows`, and which it is."""
        wanted = np.array(terms, np.uint32)
        found = np.flatnonzero(np.isin(self.term.values, wanted))
        position = np.full(len(self), -1)
        position[rows] = np.arange(len(rows))
        where = position[self.term_row.values[found]]
        return where[where >= 0], np.searchsorted(wanted, self.term.values[found[where >= 0]])

    def _add(self, vectors: Vectors, new: Sequence[tuple[int, bytes]]) -> None:
        if new:
            entries, blobs = zip(*new, strict=True)
            vectors.add(np.searchsorted(self.entry.values, entries), blobs)

    def _speaker(self, role: str, name: bytes | None) -> int:
        speaker = (role, codec.unpack(name) if name else None)
        return self.speakers.setdefault(speaker, len(self.speakers))
