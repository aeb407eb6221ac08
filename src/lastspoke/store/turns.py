"""Turns: their keys, their outcome and what they pinned."""

from collections.abc import Collection
from typing import Any, NamedTuple

from lastspoke.messages import codec
from lastspoke.messages.parts import Json
from lastspoke.store.conversations import Row
from lastspoke.store.dialect import Transaction

_SELECT = """SELECT number, input_digest, first_seq, answer_seq, front, input_seqs, pins
             FROM turns WHERE owner = ? AND conversation = ?"""


class TurnRow(NamedTuple):
    number: int
    input_digest: bytes | None
    first_seq: int
    answer_seq: int | None
    front: int
    input_seqs: list[int]
    pins: Json


def by_key(tx: Transaction, row: Row, key: str) -> TurnRow | None:
    return _one(tx.rows(_SELECT + " AND key = ?", *row.key, key))


def by_number(tx: Transaction, row: Row, number: int) -> TurnRow | None:
    return _one(tx.rows(_SELECT + " AND number = ?", *row.key, number))


def by_input(tx: Transaction, row: Row, seq: int) -> TurnRow | None:
    return _one(tx.rows(_SELECT + " AND input_seq = ? ORDER BY number DESC LIMIT 1", *row.key, seq))


def with_inputs(tx: Transaction, row: Row, seqs: Collection[int]) -> set[int]:
    rows = tx.rows(
        "SELECT number, input_seqs FROM turns WHERE owner = ? AND conversation = ?", *row.key
    )
    wanted = set(seqs)
    return {number for number, inputs in rows if not wanted.isdisjoint(codec.unpack(inputs))}


def insert(tx: Transaction, row: Row, key: str | None, turn: TurnRow) -> None:
    seqs = turn.input_seqs
    tx.run(
        """INSERT INTO turns (owner, conversation, number, key, input_digest, input_seqs, input_seq,
                              first_seq, front, started_at)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        *(*row.key, turn.number, key, turn.input_digest, codec.pack(seqs)),
        *(seqs[-1] if seqs else None, turn.first_seq, turn.front, row.now),
    )


def finish(tx: Transaction, row: Row, number: int, answer_seq: int) -> None:
    sql = "UPDATE turns SET answer_seq = ? WHERE owner = ? AND conversation = ? AND number = ?"
    tx.run(sql, answer_seq, *row.key, number)


def pin(tx: Transaction, row: Row, number: int, pins: Json) -> None:
    sql = "UPDATE turns SET pins = ? WHERE owner = ? AND conversation = ? AND number = ?"
    tx.run(sql, codec.pack(pins), *row.key, number)


def _one(rows: list[Any]) -> TurnRow | None:
    if not rows:
        return None
    *columns, seqs, pins = rows[0]
    return TurnRow._make([*columns, codec.unpack(seqs), codec.unpack(pins) if pins else {}])
