"""Starts a conversation as a copy of another."""

from lastspoke.engine import writing
from lastspoke.engine.pending import prepare
from lastspoke.engine.scope import Scope
from lastspoke.errors import Conflict
from lastspoke.store import conversations, log, turns


def fork(source: Scope, target: Scope, at: str | None) -> None:
    with source.transaction() as tx:
        row = source.require(source.lock(tx))
        if target.find(tx):
            raise Conflict(f"Conversation {target.id!r} exists already. Fork to a new id.")
        last_seq = writing.find(tx, row, at).record.message.seq if at else row.last_seq
        records = log.between(tx, row, 1, last_seq)
        latest = turns.by_number(tx, row, row.last_turn)
        if at is None and latest and latest.answer_seq is None:
            records = [
                each for each in records if not (each.in_turn and each.turn == latest.number)
            ]

        copy = conversations.create(
            tx,
            row.owner,
            target.id,
            conversations.read_front(tx, row, row.last_front),
            budget=row.budget,
            learn=bool(row.learn) and source.opening.learn,
            metadata=conversations.read_details(tx, row)[0],
            notebooks=row.notebooks,
            retain=row.retain,
            forked_from=row.number,
        )
        copy.last_turn = row.last_turn  # the copies keep their turns' numbers, which order them
        copies = []
        for record in records:
            pending = prepare(record.message, None, learn=False)._replace(original=record.said_at)
            placed = writing.place(copy, pending, turn=record.turn, in_turn=record.in_turn)
            copies.append((placed, pending))
        writing.insert(tx, copy, copies, learn=False)
