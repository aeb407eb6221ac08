"""Owners: the row that stands for a user or a notebook, and that each of its writes locks."""

import re
import secrets
from collections.abc import Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple

from lastspoke.operation import stop_if_cancelled
from lastspoke.store.dialect import Transaction, bound, first

_FIND = "SELECT id, epoch, last_entry FROM owners WHERE namespace = ? AND name = ? AND kind = ?"
_MOST_FOLDED = 20  # letters, each of which nests the query one call deeper


class OwnerKey(NamedTuple):
    namespace: str
    name: str
    kind: Literal["user", "notebook"] = "user"


class Owner(NamedTuple):
    id: int
    epoch: int
    last_entry: int


def new_token() -> int:
    """Returns a random token for an epoch or a lease, which must never repeat."""
    return secrets.randbits(62) + 1


def find(tx: Transaction, key: OwnerKey, *, lock: bool = False) -> Owner | None:
    row = _one(tx, _FIND, key, lock=lock)
    owner = Owner(*row) if row else None
    if owner and lock:
        tx.last_entries[owner.id] = owner.last_entry
    return owner


def lock_or_create(tx: Transaction, key: OwnerKey) -> Owner:
    while not (owner := find(tx, key, lock=True)):
        epoch = new_token()
        tx.send(
            """INSERT INTO owners (namespace, name, kind, epoch, known_epoch, created_at)
               VALUES (?, ?, ?, ?, ?, {now}) ON CONFLICT DO NOTHING""",
            *(*key, epoch, epoch),
        )
    return owner


def epoch_of(tx: Transaction, owner: int, *, lock: bool = False) -> int | None:
    row = _one(tx, "SELECT epoch FROM owners WHERE id = ?", [owner], lock=lock)
    return row[0] if row else None


def try_lock(tx: Transaction, owner: int) -> int | None:
    """Locks the owner and returns its epoch, or returns None if it is locked already or gone."""
    row = first(tx.rows("SELECT epoch FROM owners WHERE id = ? {try_lock}", owner))
    return row[0] if row else None


def revision_of(tx: Transaction, key: OwnerKey) -> tuple[int, int] | None:
    """Returns the owner's epoch and revision."""
    sql = "SELECT epoch, revision FROM owners WHERE namespace = ? AND name = ? AND kind = ?"
    return next(((epoch, revision) for epoch, revision in tx.rows(sql, *key)), None)


def new_epoch(tx: Transaction, owner: int) -> None:
    """Voids the owner's loaded indexes and work in flight, in every process."""
    epoch = new_token()
    tx.run(
        """UPDATE owners SET epoch = ?,
               known_epoch = CASE WHEN known_epoch = epoch THEN ? ELSE known_epoch END
           WHERE id = ?""",
        *(epoch, epoch, owner),
    )


def behind(tx: Transaction, limit: int) -> list[int]:
    """Returns owners whose epoch an earlier release has set, as it does when it forgets."""
    sql = "SELECT id FROM owners WHERE known_epoch <> epoch LIMIT ?"
    return [id for (id,) in tx.rows(sql, limit)]


def mark_caught_up(tx: Transaction, owner: int) -> bool:
    """Returns whether the owner was behind."""
    sql = "UPDATE owners SET known_epoch = epoch WHERE id = ? AND known_epoch <> epoch RETURNING id"
    return bool(tx.rows(sql, owner))


def outdate_briefings(tx: Transaction, owner: int, *, but: int = 0) -> None:
    """Makes the owner's conversations, except `but`, renew their briefings at their next turn."""
    sql = "UPDATE owners SET revision = revision + 1 WHERE id = ? RETURNING revision"
    ((revision,),) = tx.rows(sql, owner)
    if but:
        tx.run(
            """UPDATE conversations SET briefed_revision = ?
               WHERE owner = ? AND number = ? AND briefed_revision = ?""",
            *(revision, owner, but, revision - 1),
        )


def timezone_of(tx: Transaction, owner: int) -> str | None:
    name: str | None = tx.rows("SELECT timezone FROM owners WHERE id = ?", owner)[0][0]
    return name


def set_timezone(tx: Transaction, owner: int, name: str | None) -> None:
    if name != timezone_of(tx, owner):
        tx.run("UPDATE owners SET timezone = ? WHERE id = ?", name, owner)
        outdate_briefings(tx, owner)  # their quotes have local dates


def key_of(tx: Transaction, owner: int) -> OwnerKey:
    return OwnerKey(*tx.rows("SELECT namespace, name, kind FROM owners WHERE id = ?", owner)[0])


def list_users(tx: Transaction, namespace: str, after: str, limit: int | None) -> list[str]:
    return list_names(tx, namespace, "user", after, limit)


def users_containing(
    tx: Transaction, namespace: str, part: str, after: str, limit: int
) -> list[str]:
    """Lists the users whose id has `part` in it, in either case, in order of id."""
    # Both databases lower only ASCII here, so each other letter of `part` is folded by itself.
    name, swaps, part = "lower(name)", [], part.encode().lower().decode()
    cased = (c for c in dict.fromkeys(part) if not c.isascii() and c.swapcase() != c)
    for letter in islice(cased, _MOST_FOLDED):
        if len(other := letter.swapcase()) == 1:
            name, part = f"replace({name}, ?, ?)", part.replace(other, letter)
            swaps += [other, letter]
    rows = tx.rows(
        f"""SELECT name FROM owners
            WHERE namespace = ? AND kind = 'user' AND name > ? AND {name} LIKE ? ESCAPE '!'
            ORDER BY name LIMIT ?""",
        *(namespace, after, *swaps, "%" + re.sub("[!%_]", r"!\g<0>", part) + "%", limit),
    )
    return [name for (name,) in rows]


def list_names(
    tx: Transaction, namespace: str, kind: str, after: str, limit: int | None
) -> list[str]:
    rows = tx.rows(
        """SELECT name FROM owners WHERE namespace = ? AND kind = ? AND name > ?
           ORDER BY name LIMIT ?""",
        *(namespace, kind, after, bound(limit)),
    )
    return [name for (name,) in rows]


def _one(tx: Transaction, sql: str, values: Sequence[object], *, lock: bool) -> Any:
    """Reads an owner's row, and after locking it stops if the caller has been cancelled.

    Every write locks its owner here, so a cancelled write lands before any later one or not at all.
    """
    row = first(tx.rows(sql + " {lock}" if lock else sql, *values))
    if lock:
        stop_if_cancelled()
    return row
