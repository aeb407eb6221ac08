"""Recall for a context: the user's messages and notes, and the conversation's notebooks."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from itertools import filterfalse, zip_longest
from typing import TypeAlias

from lastspoke.context.layout import Layout
from lastspoke.context.piece import Later
from lastspoke.context.quotes import Quote, quote, quote_note
from lastspoke.engine.scope import Scope
from lastspoke.engine.tails import Tail
from lastspoke.messages import blocks
from lastspoke.messages.message import Message, Place, speech
from lastspoke.messages.note import Note
from lastspoke.recall.ahead import Ahead
from lastspoke.recall.cache import Needed
from lastspoke.recall.hit import Found, Hit, Signals, why
from lastspoke.recall.passages import PASSAGE_CHARS, passage
from lastspoke.recall.query import Query
from lastspoke.recall.seen import Seen
from lastspoke.store import owners
from lastspoke.store.owners import OwnerKey

OWN = ""  # in place of a notebook's name

Recalled: TypeAlias = dict[str, list[Found]]

_MOST_RECALLED = 25
_MOST_PER_NOTEBOOK = 5


def expect(scope: Scope, input: Sequence[Message]) -> Ahead | None:
    """Starts on the search that a turn with this input is likely to make."""
    said = "\n".join(speech(each) for each in input if each.role == "user")
    return scope.engine.searcher.expect(scope.user, said) if said else None


def seen_in(layout: Layout, hidden: set[Place], tail: Tail) -> Seen:
    """What a search for this context passes over, and so how much of the index it needs."""
    row, places = tail.row, layout.shown | hidden
    # Mostly the user's newest entries are all in the window. Count back while they are.
    through = row.last_entry
    for record in reversed(tail.records):
        if record.entry == through and record.said_at in places:
            through -= 1
        elif record.entry:
            break
    needed = Needed(row.epoch, row.last_entry, through)
    return Seen(places, Place(row.number, tail.last_seq), layout.speakers, needed)


def search(
    scope: Scope,
    notebooks: Sequence[str],
    query: Query,
    seen: Seen,
    ahead: Ahead | None = None,
) -> Recalled:
    if query.is_small_talk:
        return {}
    search = partial(scope.engine.searcher.search, relevant_only=True, ahead=ahead)
    found = {OWN: search(scope.user, query, _MOST_RECALLED, seen=seen)}
    for name in notebooks:
        found[name] = search(_notebook(scope, name), query, _MOST_PER_NOTEBOOK)
    scope.engine.worker.start()
    return found


def fetch(
    scope: Scope,
    user: int,
    pinned: dict[str, list[tuple[Place, Signals]]],
    shown: Collection[Place],
) -> Recalled:
    found = {}
    for name, ranked in pinned.items():
        if name == OWN:
            found[name] = scope.engine.searcher.fetch(user, ranked, excluding=shown)
            continue
        with scope.engine.database.read() as tx:
            notebook = owners.find(tx, _notebook(scope, name))
        found[name] = scope.engine.searcher.fetch(notebook.id, ranked) if notebook else []
    return found


def outside(recalled: Recalled, conversation: str) -> Recalled:
    def is_inside(found: Found) -> bool:
        item = found.item
        return not isinstance(item, Note) and item.message.conversation_id == conversation

    return {name: list(filterfalse(is_inside, found)) for name, found in recalled.items()}


def to_quotes(query: Query, recalled: Recalled) -> list[Quote]:
    """The best of each in turn, since scores compare only within one search."""
    ranked = ([_quote(query, each, name) for each in found] for name, found in recalled.items())
    return [each for rank in zip_longest(*ranked) for each in rank if each]


def quote_given(query: Query, given: Sequence[Hit | str], shown: Collection[str]) -> list[Quote]:
    """What the application's own search found, less the messages whose sources are `shown`."""
    quotes = (_quote_given(query, each, n) for n, each in enumerate(given, 1))
    return list({each.source: each for each in quotes if each.source not in shown}.values())


def as_block(hits: Sequence[Hit]) -> str:
    """Marked as memory, so that it is not learned again, and so that forgetting finds it."""
    return blocks.MEMORY.around("\n".join(q.line for q in quote_given(Query.read(""), hits, ())))


def _quote_given(query: Query, given: Hit | str, number: int) -> Quote:
    if isinstance(given, Hit):
        text = _passage_of(query, given)
        if given.note:
            return quote_note(given.note, text, given.why)
        if given.message and given.message.created_at:
            return quote(given.message, text, given.why)
    line = f"- {blocks.quote(given.text if isinstance(given, Hit) else given)}"
    return Quote(line, math.inf, f"application {number}", "passed as recall")


def _passage_of(query: Query, hit: Hit) -> str:
    """Its own, unless the application has changed the hit's text."""
    is_own = hit.passage and hit.passage.strip("… ") in hit.text
    return hit.passage if is_own and len(hit.text) > PASSAGE_CHARS else passage(query, hit.text)


def _quote(query: Query, found: Found, notebook: str) -> Quote:
    text, reason = found.passage(query), Later(lambda: why(query, found.text, found.signals))
    if isinstance(found.item, Note):
        return quote_note(found.item, text, reason, notebook)
    return quote(found.item.message, text, reason, found.item.said_at)


def _notebook(scope: Scope, name: str) -> OwnerKey:
    return OwnerKey(scope.user.namespace, name, "notebook")
