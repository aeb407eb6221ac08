"""Reads back just enough of a log, and parts it into the past, the input and the turn so far."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from lastspoke.context.clip import SMALLEST_CLIP, clip_results
from lastspoke.context.piece import Layer, Piece, message_piece
from lastspoke.context.window import Logged, Past
from lastspoke.messages.message import Message, Place, Record, Role, without_reasoning
from lastspoke.messages.tokens import Counter

_REASONS: dict[Layer, str] = {
    "examples": "shows how to behave",
    "window": "recent message",
    "input": "what is being answered",
    "turn": "part of this turn",
    "added": "added by the application",
}


Measured: TypeAlias = dict[int, Logged]  # by seq


class InTurn(NamedTuple):
    """The turn that a context is for."""

    number: int
    input: Sequence[Record]  # it may have been in the log before the turn began


class Dialogue(NamedTuple):
    past: Past
    input: list[Piece]
    turn: list[Piece]
    wants_reply: bool
    places: dict[int, Place]  # by seq, for every message read


def read_dialogue(
    newest_first: Iterable[Record],
    given: Sequence[Message],
    turn: InTurn | None,
    budget: int,
    count: Counter,
    measured: Measured,
) -> Dialogue:
    """`given` is the input when there is no turn. `measured` is used, and added to."""
    places = {record.message.seq: record.said_at for record in turn.input} if turn else {}
    input_seqs = set(places)
    asked = [record.message for record in turn.input] if turn else list(given)
    inputs = _after_last(asked, "user", "system")

    own: list[Message] = []
    past: list[Logged] = []
    tokens, seeking_input = 0, not inputs
    for record in newest_first:
        message = record.message
        places[seq := message.seq] = record.said_at
        if turn and record.turn >= turn.number:
            if record.turn == turn.number and record.in_turn and seq not in input_seqs:
                own.insert(0, message)
            continue
        if seeking_input:
            seeking_input = message.role != "user" and (bool(past) or not is_reply(message))
        known = measured.get(seq)
        if known is None or known.record is not record:
            piece = dialogue_piece("window", message, budget, count)
            known = measured[seq] = Logged.of(record, piece)
        past.append(known)
        tokens += known.piece.tokens
        # On to the start of the exchange, within reason, as the window may show it squeezed.
        if (
            tokens > budget
            and not seeking_input
            and (message.role == "user" or tokens > 4 * budget)
        ):
            break
    past.reverse()
    past.sort(key=attrgetter("order"))
    while past and past[-1].record.message.seq in input_seqs:
        past.pop()

    current = [*asked, *own]
    if not inputs and (start := _start_of_unanswered([each.record.message for each in past])) >= 0:
        # With no input of its own, a context answers the log's last, unanswered, user message.
        pulled = [each.record.message for each in past[start:]]
        current = [*(map(without_reasoning, pulled) if turn else pulled), *current]
        past, inputs = past[:start], 1
    return Dialogue(
        past=Past(past),
        input=[dialogue_piece("input", message, budget, count) for message in current[:inputs]],
        turn=[dialogue_piece("turn", message, budget, count) for message in current[inputs:]],
        wants_reply=bool(turn or current),
        places=places,
    )


def dialogue_piece(layer: Layer, message: Message, budget: int, count: Counter) -> Piece:
    """A result may take half the budget in its own turn, and a quarter after it."""
    reason = _REASONS[layer]
    if layer in ("turn", "added"):
        cap = budget // 2
    else:
        message, cap = without_reasoning(message), budget // 4
    clipped = clip_results(message, max(cap, SMALLEST_CLIP), count)
    return message_piece(
        layer, clipped, count, reason if clipped is message else f"{reason}; clipped"
    )


def is_reply(message: Message) -> bool:
    return message.role == "assistant" and not message.tool_calls and bool(message.text.strip())


def _after_last(messages: Sequence[Message], *roles: Role) -> int:
    return max((at + 1 for at, m in enumerate(messages) if m.role in roles), default=0)


def _start_of_unanswered(messages: Sequence[Message]) -> int:
    spoken = [message for message in messages if message.role != "system"]
    return -1 if spoken and is_reply(spoken[-1]) else _after_last(messages, "user") - 1
