"""Lines up the messages that a client sent with a stretch of a log."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from lastspoke.messages.message import Message, Record
from lastspoke.messages.parts import Media, Opaque, ToolResult
from lastspoke.server.proxy.sent import is_dialogue
from lastspoke.store import log
from lastspoke.store.conversations import Row
from lastspoke.store.dialect import Transaction

_SLACK = 20  # messages, for those in a log that a client does not have


class Match(NamedTuple):
    """The first `length` messages that were sent are `shared` with a conversation."""

    row: Row
    length: int
    shared: list[Record]
    later: list[Record]  # what the log goes on with, as far as it was read
    from_start: bool
    to_end: bool


class Gist(NamedTuple):
    """What survives a client's keeping and resending of a message."""

    text: str
    rest: object

    @classmethod
    def of(cls, message: Message) -> "Gist":
        calls = [(call.name, _arguments(call.arguments)) for call in message.tool_calls]
        answers = [part.call_id for part in message.parts if isinstance(part, ToolResult)]
        shown = [part for part in message.parts if isinstance(part, Media | Opaque)]
        rest = (message.role, calls, answers, shown if message.role == "user" else [])
        return cls("".join(message.text.split()), rest)


class _Logged(NamedTuple):
    record: Record
    gist: Gist
    gone_before: int  # forgotten or retracted, which the client may or may not still have

    def fits(self, sent: Gist) -> bool:
        """A client that hung up may have read less of a reply than was stored."""
        if self.record.message.interrupted and sent.rest == self.gist.rest:
            return self.gist.text.startswith(sent.text)
        return sent == self.gist


def matches(tx: Transaction, row: Row, sent: Sequence[Gist], *, windows: bool) -> Iterator[Match]:
    """From the log's start, and with `windows` from each recent message, the latest first."""
    reach = 2 * len(sent) + _SLACK
    logged, gone_last = _read(tx, row, 1, min(reach, row.last_seq))
    yield _line_up(row, sent, logged, gone_last if reach >= row.last_seq else None, from_start=True)
    if not windows:
        return
    if reach < row.last_seq:
        logged, gone_last = _read(tx, row, row.last_seq - reach, row.last_seq)
    for start in reversed(range(len(logged))):
        if logged[start].fits(sent[0]):
            yield _line_up(row, sent, logged[start:], gone_last, from_start=False)


def _read(tx: Transaction, row: Row, first: int, last: int) -> tuple[list[_Logged], int]:
    """The dialogue, and how many messages are gone after the last of it."""
    logged, gone, seq = [], 0, first - 1
    for record in log.between(tx, row, first, last):
        gone, seq = gone + record.message.seq - seq - 1, record.message.seq
        if is_dialogue(record.message):
            logged.append(_Logged(record, Gist.of(record.message), gone))
            gone = 0
    return logged, gone + last - seq


def _line_up(
    row: Row,
    sent: Sequence[Gist],
    logged: Sequence[_Logged],
    gone_last: int | None,
    *,
    from_start: bool,
) -> Match:
    """`gone_last` is None if the log goes on beyond `logged`."""
    length = shared = 0
    for each in logged:
        places = range(length, min(length + each.gone_before + 1, len(sent)))
        if (at := next((at for at in places if each.fits(sent[at])), None)) is None:
            break
        length, shared = at + 1, shared + 1
    to_end = gone_last is not None and shared == len(logged)
    if to_end and gone_last and shared:  # its last message is new in any case
        length = max(length, min(length + gone_last, len(sent) - 1))
    records = [each.record for each in logged]
    return Match(row, length, records[:shared], records[shared:], from_start, to_end)


def _arguments(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(text or "{}"), sort_keys=True)
    return text
