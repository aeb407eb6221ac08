"""Remembered messages as dated lines, for the briefing and for recall."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lastspoke.context.piece import source_of
from lastspoke.messages import blocks
from lastspoke.messages.message import Message, Place, Record, speech

BRIEFING_LINES = 8
_BRIEFING_CHARS = 1000
_LINE_CHARS = 200
_NAME_CHARS = 40


class Quote(NamedTuple):
    line: str
    said_at: Place
    time: float
    source: str
    reason: str


def quote(record: Record, text: str, reason: str) -> Quote:
    message = record.message
    assert message.created_at is not None
    line = f"- {message.created_at.date()} {_speaker(message)}: {blocks.quote(text)}"
    return Quote(line, record.said_at, message.created_at.timestamp(), source_of(message), reason)


def write_briefing(newest_first: Iterable[Record]) -> list[Quote]:
    """The user's latest words that fit the cap, oldest first."""
    quotes: list[Quote] = []
    room = _BRIEFING_CHARS - len(blocks.BRIEFING.around(""))
    seen = set()
    for record in newest_first:
        text = _shorten(speech(record.message), _LINE_CHARS)
        if text in seen:
            continue
        seen.add(text)
        latest = quote(record, text, "among the user's latest words")
        if len(latest.line) < room and len(quotes) < BRIEFING_LINES:
            room -= len(latest.line) + 1
            quotes.insert(0, latest)
    return quotes


def briefing_text(quotes: Sequence[Quote]) -> str:
    return blocks.BRIEFING.around("\n".join(each.line for each in quotes)) if quotes else ""


def _speaker(message: Message) -> str:
    if not message.name:
        return message.role
    return f"{message.role} named {blocks.quote(_shorten(message.name, _NAME_CHARS))}"


def _shorten(text: str, chars: int) -> str:
    if len(text) <= chars:
        return text
    head = text[:chars]
    at_word = head.rpartition(" ")[0]
    return f"{at_word if len(at_word) > chars // 2 else head} …"
