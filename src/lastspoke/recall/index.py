"""One owner's searchable messages and notes, as arrays. It only grows; a retired row is masked."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from operator import itemgetter

import numpy as np

from lastspoke.messages import codec
from lastspoke.recall import traits
from lastspoke.recall.columns import Array, Column, Postings, Vectors
from lastspoke.recall.corpus import BYTES_PER_MESSAGE, Corpus
from lastspoke.recall.query import Speaker
from lastspoke.store.entries import Loaded

_NO_TRAITS = traits.PERSONAL | traits.MOST_DAYS << traits.DAYS_SHIFT
_PER_ITEM = 120  # bytes of a dict, its key and the object that holds its value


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
        self.postings = Postings()
        # Each embedded message's first passage, and the others of the long ones.
        self.size = self.last_first = self.last_later = 0
        self.first, self.later = Vectors(0), Vectors(0)
        # By entry, for those that have been candidates. Loading all would double a first search.
        self.tokens: dict[int, bytes] = {}
        self._tokens_bytes = 0
        self._corpus: tuple[bytes, Corpus] | None = None

    def __len__(self) -> int:
        return len(self.entry.values)

    @property
    def nbytes(self) -> int:
        parts = (
            each for each in vars(self).values() if isinstance(each, Column | Postings | Vectors)
        )
        beside = 200 * len(self.speakers) + BYTES_PER_MESSAGE * len(self) + self._tokens_bytes
        return sum(part.nbytes for part in parts) + beside

    def corpus(self, known: Array) -> Corpus:
        """The last is kept. It serves turn after turn, as what is new is in the window."""
        which = known.tobytes().rstrip(b"\0")
        if self._corpus is None or self._corpus[0] != which:
            self._corpus = which, Corpus(self, known)
        return self._corpus[1]

    def add_entries(self, new: Loaded) -> None:
        self.last_entry, retired = new.number[-1], list(filter(None, new.replaces))
        if None in new.terms:
            live = [each is not None for each in new.terms]
            new = Loaded._make(list(compress(field, live)) for field in new)
        packed: Sequence[bytes] = new.terms  # type: ignore[assignment]
        terms = np.frombuffer(b"".join(packed), "<u4")
        lengths = np.fromiter(map(len, packed), np.int64) // 4
        rows = np.arange(len(packed)).repeat(lengths)
        last = (lengths.cumsum() - 1)[lengths > 0]
        tagged = last[terms[last] >= traits.TAG]
        own_traits = np.full(len(packed), _NO_TRAITS)
        own_traits[rows[tagged]] = terms[tagged] - traits.TAG
        lengths[rows[tagged]] -= 1

        self.postings.add(terms, rows + len(self))
        self.length.extend(lengths)
        self.traits.extend(own_traits)
        self.entry.extend(new.number)
        self.place.extend(new.place)
        self.time.extend(new.created_at)
        said_by = partial(zip, new.role, new.speaker)  # twice, as a list of pairs is slow to make
        numbers = {each: self._speaker(*each) for each in dict.fromkeys(said_by())}
        self.speaker.extend(list(map(numbers.__getitem__, said_by())))
        self.alive.extend(np.ones(len(packed)))
        if retired:
            self.alive.values[np.isin(self.entry.values, retired)] = False

    def add_first(self, new: Sequence[tuple[int, bytes]]) -> None:
        """Those of another size than the first are from another model, whatever their producer."""
        if not self.size:
            self.size = len(new[0][1])
            self.first, self.later = Vectors(self.size, len(self) * 9 // 8), Vectors(self.size)
        self._add(self.first, [each for each in new if len(each[1]) == self.size])
        self.last_first = new[-1][0]

    def add_later(self, new: Sequence[tuple[int, bytes]]) -> None:
        self._add(self.later, [each for each in new if not len(each[1]) % self.size])
        self.last_later = new[-1][0]

    def add_tokens(self, new: dict[int, bytes]) -> None:
        self.tokens.update(new)
        self._tokens_bytes += sum(map(len, new.values())) + _PER_ITEM * len(new)

    def _add(self, vectors: Vectors, new: Sequence[tuple[int, bytes]]) -> None:
        if new:
            entries, blobs = map(itemgetter(0), new), list(map(itemgetter(1), new))
            vectors.add(self.entry.values.searchsorted(np.fromiter(entries, np.int64)), blobs)

    def _speaker(self, role: str, name: bytes | None) -> int:
        speaker = (role, codec.unpack(name) if name else None)
        return self.speakers.setdefault(speaker, len(self.speakers))
