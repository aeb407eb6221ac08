"""A search result, and how it is put into words."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from lastspoke.messages.message import Message, Place, Record
from lastspoke.messages.note import Note
from lastspoke.recall.query import Query
from lastspoke.recall.terms import terms

PASSAGE_CHARS = 500
_MOST_CHARS_READ = 100_000
_STRETCH = re.compile(r"\S.{0,200}?(?:[.!?](?=\s)|[。\n]|$)|\S.{0,160}\s|\S{1,200}", re.DOTALL)


class Signals(NamedTuple):
    """Why a message ranks where it does. It holds no text, so a turn can pin it."""

    score: float
    similarity: float | None
    speaker: bool
    date: bool
    beside_match: bool


class Found(NamedTuple):
    place: Place
    text: str
    item: Record | Note
    signals: Signals


@dataclass(frozen=True)
class Hit:
    """One result of `recall`: a message or a note. Scores compare only within one search."""

    text: str
    score: float
    why: str
    message: Message | None
    note: Note | None = None


def to_hit(query: Query, found: Found) -> Hit:
    message, note = (
        (None, found.item) if isinstance(found.item, Note) else (found.item.message, None)
    )
    return Hit(
        found.text, found.signals.score, why(query, found.text, found.signals), message, note
    )


def why(query: Query, text: str, signals: Signals) -> str:
    held = set(terms(text[:_MOST_CHARS_READ]))
    shared = [word for term, word in query.words.items() if term in held]
    reasons = [
        shared and f"keywords: {', '.join(shared[:6])}",
        signals.similarity is not None and f"similarity {signals.similarity:.2f}",
        signals.date and "said around the date asked about",
        signals.speaker and "said by the speaker asked about",
        signals.beside_match and "next to a match",
    ]
    return "; ".join(str(each) for each in reasons if each) or "in a conversation that matches"


def passage(query: Query, text: str) -> str:
    """All of a short text; of a long one, the run of sentences that holds most of the query."""
    if len(text) <= PASSAGE_CHARS:
        return text
    sentences = list(_STRETCH.finditer(text, 0, _MOST_CHARS_READ))
    held = [set(terms(sentence[0])) & query.words.keys() for sentence in sentences]
    best, start, end = (-1, False), 0, 0
    for first, opening in enumerate(sentences):
        last = first
        while (
            last + 1 < len(sentences)
            and sentences[last + 1].end() <= opening.start() + PASSAGE_CHARS
        ):
            last += 1
        worth = (len(set().union(*held[first : last + 1])), bool(held[first]))
        if worth > best:
            best, start, end = worth, opening.start(), sentences[last].end()
    return f"{'… ' if start else ''}{text[start:end].strip()}{' …' if end < len(text) else ''}"
