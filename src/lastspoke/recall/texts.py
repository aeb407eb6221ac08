"""The text behind a place in an index."""

from collections.abc import Collection

from lastspoke.messages.message import Place, Record, speech
from lastspoke.messages.note import Note
from lastspoke.store import entries, log, notes
from lastspoke.store.dialect import Transaction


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


def said_by(item: Record | Note) -> str:
    """What a model reads before each passage."""
    return "" if isinstance(item, Note) else f"{item.message.name or item.message.role}: "
