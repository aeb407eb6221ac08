"""Works out where a transcript belongs and which of its messages are new. No I/O of its own.

One that has an id, and whose messages have ids or times, is matched message by message. Any other
can be known only by what it says: it continues the conversation that says the same as far as both
go, and where it parts from one, it takes an id made from its messages up to that point.
"""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

from lastspoke.errors import Conflict
from lastspoke.messages import codec
from lastspoke.messages.message import Message
from lastspoke.messages.parts import Media
from lastspoke.store.dialect import to_micros
from lastspoke.transcripts.transcript import Transcript


class Mark(NamedTuple):
    """Enough of a message to recognise it."""

    id: str
    time: int | None
    digest: str

    @classmethod
    def of(cls, message: Message) -> "Mark":
        time = to_micros(message.created_at) if message.created_at else None
        calls = [(call.name, call.arguments) for call in message.tool_calls]
        media = [part.url or part.file_id for part in message.parts if isinstance(part, Media)]
        said = f"{message.role} {calls!a} {media!a} {message.text}".encode(errors="surrogatepass")
        return cls(message.id, time, hashlib.sha256(said).hexdigest()[:16])


class Held(NamedTuple):
    """A stored conversation. A seq up to the last that has no mark is a forgotten message's."""

    marks: dict[int, Mark]
    last_seq: int


class Match(NamedTuple):
    id: str
    seqs: list[int | None]  # each message's, as stored or to be stored; None if it was forgotten
    held: Held

    @property
    def new(self) -> list[int]:
        """Their places in the transcript."""
        return [at for at, seq in enumerate(self.seqs) if seq and seq > self.held.last_seq]


def match(transcript: Transcript, look: Callable[[str], Held]) -> Match:
    """`look` gives what is stored under an id, which may be nothing."""
    id, messages = transcript.id, transcript.messages
    if id:
        held = look(id)
        if transcript.final or not held.last_seq:
            return Match(id, _by_place(messages, held)[: held.last_seq or None], held)
        if all(each.id or each.created_at for each in messages):
            return Match(id, _one_by_one(id, list(map(Mark.of, messages)), held), held)

    marks, roles = list(map(Mark.of, messages)), [message.role for message in messages]
    opening = marks[: roles.index("user") + 1 if "user" in roles else 1]
    id = id or f"import-{_digest(opening)}"
    while True:
        held = look(id)
        places = (at for at, mark in enumerate(marks, 1) if not _same(mark, held.marks.get(at)))
        if (parting := next(places, None)) is None:
            return Match(id, _by_place(messages, held), held)
        id = f"import-{_digest([id, marks[:parting]])}"


def _same(mark: Mark, stored: Mark | None) -> bool:
    return stored is None or (mark.digest == stored.digest and mark.time in (None, stored.time))


def _by_place(messages: Sequence[Message], held: Held) -> list[int | None]:
    seqs = range(1, len(messages) + 1)
    return [seq if seq in held.marks or seq > held.last_seq else None for seq in seqs]


def _one_by_one(id: str, marks: Sequence[Mark], held: Held) -> list[int | None]:
    by_id = {mark.id: seq for seq, mark in held.marks.items()}
    by_content: dict[tuple[int | None, str], deque[int]] = defaultdict(deque)
    named = {mark.id for mark in marks if mark.id}
    for seq, mark in held.marks.items():
        if mark.id not in named:
            by_content[mark.time, mark.digest].append(seq)

    found: list[int | None] = []
    for mark in marks:
        if stored := by_id.get(mark.id) if mark.id else None:
            # At the same time it is the same message, though an exporter may word it anew.
            if mark.time != held.marks[stored].time and mark.digest != held.marks[stored].digest:
                raise Conflict(
                    f"Conversation {id!r} has another message with the id {mark.id!r} already. "
                    "If these are different conversations, give one another id."
                )
        elif alike := by_content.get((mark.time, mark.digest)):
            stored = alike.popleft()
        found.append(stored)

    # An unknown message just where the log has a gap is the one that was forgotten there.
    seqs: list[int | None] = []
    unused, last, overlaps = count(held.last_seq + 1), 0, any(found)
    for stored in found:
        is_gap = overlaps and last < held.last_seq and last + 1 not in held.marks
        seqs.append(stored or (None if is_gap else next(unused)))
        last = stored or last + is_gap
    return seqs


def _digest(value: object) -> str:
    return hashlib.sha256(codec.pack(value)).hexdigest()[:16]
