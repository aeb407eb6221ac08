"""What is remembered as dated lines, for the briefing and for recall."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lastspoke.context.piece import Reason, source_of
from lastspoke.messages import blocks
from lastspoke.messages.message import Message, Place, Record, speech
from lastspoke.messages.note import Note

# These two bound a briefing's notes, and again the user's latest words.
BRIEFING_LINES = 8
_BRIEFING_CHARS = 1000
_LINE_CHARS = 200
_NOTE_CHARS = 300
_NAME_CHARS = 40


class Quote(NamedTuple):
    """A line. One of the last three says what it came from, so that forgetting can find it."""

    line: str
    time: float
    source: str
    reason: Reason
    said_at: Place | None = None
    note: str | None = None
    profile: int | None = None


class Summary(NamedTuple):
    text: str
    number: int
    through_seq: int
    window_seq: int  # where the verbatim window begins beside it
    at_once: bool  # adopted even while the one before it leaves room


def quote(message: Message, text: str, reason: Reason, said_at: Place | None = None) -> Quote:
    assert message.created_at is not None
    line = f"- {message.created_at.date()} {speaker(message)}: {blocks.quote(text)}"
    return Quote(line, message.created_at.timestamp(), source_of(message), reason, said_at)


def quote_note(note: Note, text: str, reason: Reason, notebook: str | None = None) -> Quote:
    line = f"- {note.as_of.date()} {'shared note' if notebook else 'note'}: {blocks.quote(text)}"
    source = f"{notebook or 'note'}:{note.id}"
    return Quote(line, note.as_of.timestamp(), source, reason, note=note.id)


def quote_profile(text: str, version: int) -> Quote | None:
    line = f"- profile: {blocks.quote(text)}"
    source = f"profile {version}"
    return Quote(line, 0, source, "the user's profile", profile=version) if text.strip() else None


def main_notes(best_first: Iterable[Note]) -> list[Quote]:
    reason = "among the user's main notes"
    return _within_cap(quote_note(n, _shorten(n.text, _NOTE_CHARS), reason) for n in best_first)


def latest_words(newest_first: Iterable[Record]) -> list[Quote]:
    """Oldest first."""
    distinct: dict[str, Record] = {}
    for record in newest_first:
        distinct.setdefault(_shorten(speech(record.message), _LINE_CHARS), record)
    reason = "among the user's latest words"
    quotes = (quote(each.message, text, reason, each.said_at) for text, each in distinct.items())
    return _within_cap(quotes)[::-1]


def briefing_text(quotes: Sequence[Quote]) -> str:
    return blocks.BRIEFING.around("\n".join(each.line for each in quotes)) if quotes else ""


def speaker(message: Message) -> str:
    if not message.name:
        return message.role
    return f"{message.role} named {blocks.quote(_shorten(message.name, _NAME_CHARS))}"


def _within_cap(best_first: Iterable[Quote]) -> list[Quote]:
    kept: list[Quote] = []
    room = _BRIEFING_CHARS - len(blocks.BRIEFING.around(""))
    for each in best_first:
        if len(each.line) < room and len(kept) < BRIEFING_LINES:
            room -= len(each.line) + 1
            kept.append(each)
    return kept


def _shorten(text: str, chars: int) -> str:
    if len(text) <= chars:
        return text
    head = text[:chars]
    at_word = head.rpartition(" ")[0]
    return f"{at_word if len(at_word) > chars // 2 else head} …"
