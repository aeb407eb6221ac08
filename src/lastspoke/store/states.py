"""Typed state, a version for each change."""

from lastspoke.messages import codec
from lastspoke.messages.parts import Json
from lastspoke.store.dialect import Transaction


def latest(tx: Transaction, owner: int, conversation: int) -> Json | None:
    sql = (
        "SELECT body FROM states WHERE owner = ? AND conversation = ? ORDER BY version DESC LIMIT 1"
    )
    return next((codec.unpack(body) for (body,) in tx.rows(sql, owner, conversation)), None)
