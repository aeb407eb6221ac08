"""What a conversation that begins now is told about its user. It needs no model."""

from lastspoke.context.quotes import BRIEFING_LINES, Quote, latest_words, main_notes, quote_profile
from lastspoke.store import entries, log, notes, owners, profiles
from lastspoke.store.dialect import Transaction
from lastspoke.store.owners import OwnerKey


def read_briefing(tx: Transaction, user: OwnerKey, *, outside: int = 0) -> list[Quote]:
    """`outside` is the conversation that it is for, if that has words of its own already."""
    if (owner := owners.find(tx, user)) is None:
        return []
    version = profiles.latest(tx, owner.id)
    profile = version and quote_profile(version.text, version.number)
    wanted = 3 * BRIEFING_LINES  # some may be repeats
    places = entries.latest_unfolded(tx, owner.id, wanted, outside=outside)
    records = log.by_place(tx, owner.id, places)
    return [
        *([profile] if profile else []),
        *main_notes(notes.main(tx, owner.id, BRIEFING_LINES)),
        *latest_words(records[place] for place in places if place in records),
    ]
