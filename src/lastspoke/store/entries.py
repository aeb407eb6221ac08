"""The rows that a search index is loaded from.

Entries are numbered by a counter on their owner, so they commit in order, and "all after number N"
is exactly what an index or an embedder has not seen yet.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lastspoke.messages.message import Place
from lastspoke.store.dialect import Transaction, first

_NOTES = 2**30  # above any conversation's number
_MOST_LOOKED_BACK = 200  # or a user whose talk is all folded would have it all read


def note_place(entry: int) -> Place:
    """A note is ranked as a conversation of one message, so that it has no neighbours."""
    return Place(_NOTES + entry, 0)


def note_entry(place: Place) -> int | None:
    return place.conversation - _NOTES if place.conversation > _NOTES else None


class Entry(NamedTuple):
    number: int
    replaces: int | None
    conversation: int | None
    seq: int | None
    created_at: int
    role: str
    speaker: bytes | None
    terms_by: str
    terms: bytes | None
    note: str | None = None

    @property
    def place(self) -> Place:
        return _place(self.number, self.conversation, self.seq)


_COLUMNS = ", ".join(Entry._fields)


def _place(number: int, conversation: int | None, seq: int | None) -> Place:
    return Place(conversation, seq) if conversation and seq else note_place(number)


def take_numbers(tx: Transaction, owner: int, how_many: int) -> range:
    sql = "UPDATE owners SET last_entry = last_entry + ? WHERE id = ? RETURNING last_entry"
    ((last,),) = tx.rows(sql, how_many, owner)
    return range(last - how_many + 1, last + 1)


def insert(tx: Transaction, owner: int, entries: Sequence[Entry]) -> None:
    sql = f"INSERT INTO entries (owner, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
    tx.run_many(sql, ((owner, *entry) for entry in entries))


def retire(tx: Transaction, owner: int, number: int) -> None:
    """Empties an entry. The row stays, since an index may not have seen what it replaced yet."""
    sql = """UPDATE entries SET terms = NULL, role = NULL, speaker = NULL
             WHERE owner = ? AND number = ?"""
    tx.run(sql, owner, number)
    tx.run("DELETE FROM vectors WHERE owner = ? AND entry = ?", owner, number)


def after(tx: Transaction, owner: int, number: int) -> list[Entry]:
    sql = f"SELECT {_COLUMNS} FROM entries WHERE owner = ? AND number > ? ORDER BY number"
    return list(map(Entry._make, tx.rows(sql, owner, number)))


def latest_unfolded(tx: Transaction, owner: int, limit: int, *, outside: int) -> list[Place]:
    """What the user said last, by the messages' own dates, that no profile holds yet."""
    rows = tx.rows(
        """SELECT e.conversation, e.seq FROM (
               SELECT conversation, seq, created_at, number FROM entries
               WHERE owner = ? AND role = 'user' AND length(terms) > 0 AND note IS NULL
                 AND conversation <> ?
               ORDER BY created_at DESC, number DESC LIMIT ?) e
           WHERE e.seq > (SELECT folded_seq FROM conversations
                          WHERE owner = ? AND number = e.conversation)
           ORDER BY e.created_at DESC, e.number DESC LIMIT ?""",
        *(owner, outside, _MOST_LOOKED_BACK, owner, limit),
    )
    return [Place(*row) for row in rows]


def vectors_after(
    tx: Transaction, owner: int, producer: str, number: int
) -> list[tuple[int, bytes]]:
    sql = """SELECT entry, vector FROM vectors
             WHERE owner = ? AND producer = ? AND entry > ? ORDER BY entry"""
    return tx.rows(sql, owner, producer, number)


def unembedded(tx: Transaction, owner: int, producer: str, limit: int) -> dict[int, Place]:
    sql = "SELECT entry FROM vectors WHERE owner = ? AND producer = ? ORDER BY entry DESC LIMIT 1"
    last = first(tx.rows(sql, owner, producer))
    rows = tx.rows(
        """SELECT number, conversation, seq FROM entries
           WHERE owner = ? AND terms IS NOT NULL AND number > ? ORDER BY number LIMIT ?""",
        *(owner, last[0] if last else 0, limit),
    )
    return {row[0]: _place(*row) for row in rows}


def insert_vectors(tx: Transaction, owner: int, producer: str, vectors: dict[int, bytes]) -> None:
    """Skips entries that were retired while they were being embedded."""
    tx.run_many(
        """INSERT INTO vectors (owner, producer, entry, vector)
           SELECT owner, ?, number, ? FROM entries
           WHERE owner = ? AND number = ? AND terms IS NOT NULL""",
        ((producer, vector, owner, number) for number, vector in vectors.items()),
    )
