"""Messages made ready to store, so that a transaction has nothing slow or fallible left to do."""

from collections.abc import Callable
from typing import NamedTuple

from lastspoke.engine.engine import Engine
from lastspoke.formats.read import read_messages
from lastspoke.limits import Limits, check_size
from lastspoke.messages import codec
from lastspoke.messages.message import Message, Place, Role, speech
from lastspoke.messages.tokens import estimate_tokens, message_tokens
from lastspoke.recall.terms import pack_terms


class Pending(NamedTuple):
    message: Message
    body: bytes
    tokens: int
    terms: bytes | None  # None if it holds nothing to recall
    original: Place | None = None  # where a copy was first said


def prepare(
    message: Message,
    limits: Limits | None,
    *,
    learn: bool = True,
    pack_terms: Callable[[str], bytes] = pack_terms,
) -> Pending:
    """A copy of what is already stored passes no `limits`."""
    body = codec.pack(codec.encode(message))
    if limits:
        check_size(body, "The message", limits)
    said = speech(message) if learn else ""
    terms = pack_terms(said) if said else None
    return Pending(message, body, message_tokens(message, estimate_tokens), terms)


def prepare_all(
    given: object, engine: Engine, *, role: Role | None = None, learn: bool = True
) -> list[Pending]:
    messages = map(engine.redact.message, read_messages(given, engine.limits, role=role))
    return [prepare(each, engine.limits, learn=learn) for each in messages]
