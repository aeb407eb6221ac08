"""Gives a conversation a new front: at a refresh, or at a handoff. The caller holds the lock."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, get_args

from lastspoke.context.dialogue import is_reply
from lastspoke.context.front import Carried, Carry, Front
from lastspoke.engine import writing
from lastspoke.engine.briefing import read_briefing
from lastspoke.engine.pins import Pins
from lastspoke.engine.scope import Scope, check_system, read_examples
from lastspoke.errors import InvalidInput, ModelError
from lastspoke.learning import summary
from lastspoke.learning.job import logger
from lastspoke.limits import check_id
from lastspoke.messages.message import Message
from lastspoke.operation import Operation
from lastspoke.store import fronts, log, summaries, turns
from lastspoke.store.conversations import Row
from lastspoke.store.dialect import Transaction

_LOOKED_BACK = 200  # messages, for an input that has no answer


class Handoff(NamedTuple):
    agent: str
    system: str
    examples: Sequence[Message]
    carry: Carry


def read_handoff(
    scope: Scope, agent: object, system: object, examples: object, carry: Carry
) -> Operation[Handoff]:
    limits = scope.engine.limits
    if carry not in get_args(Carry):
        raise InvalidInput(f"carry must be one of {', '.join(get_args(Carry))}.")
    name, shown = check_id(agent, "An agent's name", limits), read_examples(examples, limits)
    return Handoff(name, (yield from read_system(scope, system)), shown, carry)


def read_system(scope: Scope, system: object) -> Operation[str]:
    given = (yield system) if callable(system) else system
    return check_system(given, "system", scope.engine.limits)


def hand_off(scope: Scope, handoff: Handoff, tx: Transaction, row: Row) -> None:
    _, speech_seq, hidden_seq = fronts.read(tx, row.key, row.last_front).carried
    if handoff.carry != "messages":
        speech_seq = row.last_seq
    if handoff.carry == "nothing":
        hidden_seq = max(hidden_seq, _before_unanswered(tx, row))
        summaries.delete_from(tx, row.key, hidden_seq + 1)
    carried = Carried(row.last_seq, speech_seq, hidden_seq)
    _add(scope, tx, row, Front(handoff.system, (), handoff.examples, handoff.agent, carried))


def summarize_if_carried(scope: Scope, handoff: Handoff, *, in_turn: bool) -> Operation[None]:
    """After the write, which no model may hold up. With no summary, the speech is carried."""
    if handoff.carry == "summary":
        try:
            yield from scope.study(lambda study: summary.summarize(study, keep_last=not in_turn))
        except ModelError as error:
            logger.warning("A handoff carries the speech, as the summary failed (%s).", error.kind)


def read_refresh(scope: Scope, system: object) -> Operation[Callable[[Transaction, Row], None]]:
    """Gives the write that makes the refresh."""
    opening = scope.opening
    text = yield from read_system(scope, opening.system if system is None else system)

    def refresh(tx: Transaction, row: Row) -> None:
        front = fronts.read(tx, row.key, row.last_front)
        if front.carried.handoff_seq is None:  # or the handle's may be an earlier agent's
            front = front._replace(
                system=text or front.system, examples=opening.examples or front.examples
            )
        _add(scope, tx, row, front if system is None else front._replace(system=text))

    return refresh


def set_system(tx: Transaction, row: Row, system: str) -> None:
    """Unlike a refresh, it keeps the briefing, and writes nothing if the prompt is the same."""
    if (front := fronts.read(tx, row.key, row.last_front)).system != system:
        _store(tx, row, front._replace(system=system))


def _add(scope: Scope, tx: Transaction, row: Row, front: Front) -> None:
    own = log.places(tx, row, row.last_seq)
    briefing = read_briefing(tx, scope.user, outside=row.number)
    _store(tx, row, front._replace(briefing=[line for line in briefing if line.said_at not in own]))


def _store(tx: Transaction, row: Row, front: Front) -> None:
    row.last_front, row.agent = row.last_front + 1, front.agent
    fronts.add(tx, row.key, row.last_front, row.last_seq, front)
    writing.reopen(tx, row)
    if turn := turns.resumable(tx, row):
        turns.move_to_front(tx, row, turn.number, Pins(turn.pins).for_another_front())


def _before_unanswered(tx: Transaction, row: Row) -> int:
    """The seq before the user's last words if they still want an answer, or else the last."""
    if (turn := turns.resumable(tx, row)) and turn.input_seqs:
        return min(turn.input_seqs) - 1
    # What an unfinished turn has said on the way is no answer.
    before = turn.first_seq if turn else None
    start = row.last_seq + 1
    for record in reversed(log.page(tx, row, before=before, limit=_LOOKED_BACK)):
        if record.message.role == "user":
            start = record.message.seq
        elif start <= row.last_seq or is_reply(record.message):
            break
    return start - 1
