"""Owners: the row that stands for a user, and that each of the user's writes locks."""

import secrets
from typing import NamedTuple

from lastspoke.store.dialect import Transaction, bound, first

_FIND = (
    "SELECT id, epoch, last_entry FROM owners WHERE namespace = ? AND kind = 'user' AND name = ?"
)


class UserKey(NamedTuple):
    namespace: str
    user: str


class Owner(NamedTuple):
    id: int
    epoch: int
    last_entry: int


def new_token() -> int:
    """For epochs and leases, which must never repeat."""
    return secrets.randbits(62) + 1


def find(tx: Transaction, key: UserKey, *, lock: bool = False) -> Owner | None:
    row = first(tx.rows(_FIND + " {lock}" if lock else _FIND, *key))
    return Owner(*row) if row else None


def lock_or_create(tx: Transaction, key: UserKey) -> Owner:
    while not (owner := find(tx, key, lock=True)):
        tx.run(
            """INSERT INTO owners (namespace, kind, name, epoch, created_at)
               VALUES (?, 'user', ?, ?, {now}) ON CONFLICT DO NOTHING""",
            *key,
            new_token(),
        )
    return owner


def epoch_of(tx: Transaction, owner: int, *, lock: bool = False) -> int | None:
    sql = "SELECT epoch FROM owners WHERE id = ?"
    row = first(tx.rows(sql + " {lock}" if lock else sql, owner))
    return row[0] if row else None


def list_users(tx: Transaction, namespace: str, after: str, limit: int | None) -> list[str]:
    rows = tx.rows(
        """SELECT name FROM owners WHERE namespace = ? AND kind = 'user' AND name > ?
           ORDER BY name LIMIT ?""",
        namespace,
        after,
        bound(limit),
    )
    return [name for (name,) in rows]
