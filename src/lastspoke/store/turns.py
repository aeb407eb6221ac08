"""Turns: their keys, their outcome and what they pinned."""

from typing import Any, NamedTuple

from lastspoke.messages import codec
from lastspoke.messages.parts import Json
from lastspoke.store.conversations import Row
from lastspoke.store.dialect import Transaction

_SELECT = """SELECT number, key, input_digest, first_seq, input_seq, answer_seq, front, pins
             FROM turns WHERE owner = ? AND conversation = ?"""


class TurnRow(NamedTuple):
    number: int
    key: str | None
    input_digest: bytes | None
    first_seq: int
    input_seq: int
    answer_seq: int | None
    front: int
    pins: Json


def by_key(tx: Transaction, row: Row, key: str) -> TurnRow | None:
    return _one(tx.rows(_SELECT + " AND key = ?", *row.key, key))


def by_number(tx: Transaction, row: Row, number: int) -> TurnRow | None:
    return _one(tx.rows(_SELECT + " AND number = ?", *row.key, number))


def insert(
    tx: Transaction, row: Row, key: str | None, input_digest: bytes, first_seq: int
) -> TurnRow:
    """Records the conversation's latest turn, whose input has just been stored."""
    turn = TurnRow(
        row.last_turn, key, input_digest, first_seq, row.last_seq, None, row.last_front, {}
    )
    tx.run(
        """INSERT INTO turns (owner, conversation, number, key, input_digest, first_seq, input_seq,
                              front, started_at)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        *(*row.key, turn.number, key, input_digest, first_seq, turn.input_seq, turn.front, row.now),
    )
    return turn


def finish(tx: Transaction, row: Row, number: int, answer_seq: int) -> None:
    sql = "UPDATE turns SET answer_seq = ? WHERE owner = ? AND conversation = ? AND number = ?"
    tx.run(sql, answer_seq, *row.key, number)


def pin(tx: Transaction, row: Row, number: int, pins: Json) -> None:
    sql = "UPDATE turns SET pins = ? WHERE owner = ? AND conversation = ? AND number = ?"
    tx.run(sql, codec.pack(pins), *row.key, number)


def _one(rows: list[Any]) -> TurnRow | None:
    if not rows:
        return None
    *columns, pins = rows[0]
    return TurnRow._make([*columns, codec.unpack(pins) if pins else {}])
