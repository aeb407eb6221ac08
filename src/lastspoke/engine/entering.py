"""Decides what entering a turn means: begin it, resume it, find it finished, or wait."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from lastspoke.engine import writing
from lastspoke.engine.leases import Lease, busy
from lastspoke.engine.pending import Pending
from lastspoke.errors import Conflict, TurnLost
from lastspoke.messages import codec
from lastspoke.messages.message import Message
from lastspoke.store import conversations, log, owners, turns
from lastspoke.store.conversations import Row
from lastspoke.store.dialect import Transaction
from lastspoke.store.turns import TurnRow


class Attempt(NamedTuple):
    input: Sequence[Pending]
    key: str | None
    wait: float
    lease: float
    preempt: bool
    learn: bool


class Entered(NamedTuple):
    conversation: tuple[int, int]
    turn: TurnRow
    written: list[Message]
    resumed: bool
    lease: Lease | None  # None if the turn is finished


def enter(attempt: Attempt, tx: Transaction, row: Row) -> Entered:
    digest = _digest(attempt.input)
    turn = _earlier(attempt, tx, row)
    if turn and turn.input_digest not in (digest, None):  # None once its input is forgotten
        raise Conflict(
            "This turn's key or message id is already used for other input in this conversation. "
            "Use a new one for new input."
        )
    if turn and turn.answer_seq:
        return Entered(row.key, turn, _written(tx, row, turn), resumed=False, lease=None)
    if turn and turn.number != row.last_turn:
        raise TurnLost("A newer turn has begun, so this one cannot be resumed. Give a new key.")
    if row.holder and not attempt.preempt:
        raise busy(row.id, attempt.wait)

    lease = Lease(row.key, owners.new_token(), attempt.lease)
    if turn:
        entered = Entered(row.key, turn, _written(tx, row, turn), resumed=True, lease=lease)
    else:
        first_seq = row.last_seq + 1
        row.last_turn += 1
        written = writing.append(tx, row, attempt.input, learn=attempt.learn, in_turn=True)
        if row.last_seq < first_seq:  # no message was stored, so nothing saved the row
            writing.reopen(tx, row)
        seqs = [message.seq for message in written]
        turn = TurnRow(row.last_turn, digest, first_seq, None, row.last_front, seqs, {})
        turns.insert(tx, row, attempt.key, turn)
        entered = Entered(row.key, turn, written, resumed=False, lease=lease)
    conversations.take_lease(tx, row, lease.token, lease.seconds)
    return entered


def _earlier(attempt: Attempt, tx: Transaction, row: Row) -> TurnRow | None:
    """The turn that this is a retry of: found by its key or, with none, by the id of its input."""
    if attempt.key:
        return turns.by_key(tx, row, attempt.key)
    id = attempt.input[-1].message.id if attempt.input else ""
    stored = log.by_id(tx, row, [id]).get(id) if id else None
    return turns.by_input(tx, row, stored.record.message.seq) if stored else None


def _written(tx: Transaction, row: Row, turn: TurnRow) -> list[Message]:
    records = log.between(tx, row, turn.first_seq, turn.answer_seq or row.last_seq)
    return [
        record.message
        for record in records
        if record.in_turn or record.message.seq == turn.answer_seq
    ]


def _digest(input: Sequence[Pending]) -> bytes:
    messages = (each.message for each in input)
    content = [(each.role, each.name, *map(codec.encode_part, each.parts)) for each in messages]
    return hashlib.sha256(codec.pack(content)).digest()[:16]
