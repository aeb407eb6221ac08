"""Conversations, their frozen fronts, and their leases."""

from dataclasses import dataclass

from lastspoke.context.layout import Front
from lastspoke.context.quotes import Quote
from lastspoke.messages import codec
from lastspoke.messages.message import Place
from lastspoke.messages.parts import Json
from lastspoke.store.dialect import Transaction, bound, first, micros
from lastspoke.store.owners import UserKey


@dataclass(slots=True)
class Row:
    """A conversation as one transaction sees it. `save` writes back what has changed."""

    owner: int
    number: int
    id: str
    budget: int
    learn: int
    created_at: int
    updated_at: int
    ended_at: int | None
    last_seq: int
    last_turn: int
    last_front: int
    tokens: int
    lease_token: int | None
    lease_until: int | None
    now: int

    @property
    def key(self) -> tuple[int, int]:
        return self.owner, self.number

    @property
    def holder(self) -> int | None:
        """The token of the lease in force."""
        return self.lease_token if (self.lease_until or 0) > self.now else None


def find(tx: Transaction, user: UserKey, id: str) -> Row | None:
    rows = tx.rows(
        """SELECT c.owner, c.number, c.id, c.budget, c.learn, c.created_at, c.updated_at,
                  c.ended_at, c.last_seq, c.last_turn, c.last_front, c.tokens, c.lease_token,
                  c.lease_until, {now}
           FROM owners o JOIN conversations c ON c.owner = o.id
           WHERE o.namespace = ? AND o.kind = 'user' AND o.name = ? AND c.id = ?""",
        *user,
        id,
    )
    return Row(*rows[0]) if rows else None


def create(
    tx: Transaction,
    owner: int,
    id: str,
    front: Front,
    *,
    budget: int,
    learn: bool,
    metadata: Json,
    forked_from: int | None = None,
) -> Row:
    ((number, now),) = tx.rows(
        """UPDATE owners SET last_conversation = last_conversation + 1 WHERE id = ?
           RETURNING last_conversation, {now}""",
        owner,
    )
    tx.run(
        """INSERT INTO conversations
               (owner, number, id, budget, learn, metadata, forked_from, created_at, updated_at)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        *(owner, number, id, budget, int(learn), codec.pack(metadata), forked_from, now, now),
    )
    examples = [{"role": each.role, **codec.encode(each)} for each in front.examples]
    tx.run(
        """INSERT INTO fronts (owner, conversation, number, system, briefing, examples)
           VALUES (?, ?, 1, ?, ?, ?)""",
        *(owner, number, codec.pack(front.system)),
        codec.pack([each._asdict() for each in front.briefing]),
        codec.pack(examples),
    )
    return Row(owner, number, id, budget, learn, now, now, None, 0, 0, 1, 0, None, None, now)


def save(tx: Transaction, row: Row) -> None:
    """Leaves the lease alone, which is renewed without the owner's lock."""
    tx.run(
        """UPDATE conversations
           SET updated_at = ?, ended_at = ?, last_seq = ?, last_turn = ?, tokens = ?
           WHERE owner = ? AND number = ?""",
        *(row.updated_at, row.ended_at, row.last_seq, row.last_turn, row.tokens, *row.key),
    )


def read_front(tx: Transaction, row: Row, number: int) -> Front:
    (packed,) = tx.rows(
        """SELECT system, briefing, examples FROM fronts
           WHERE owner = ? AND conversation = ? AND number = ?""",
        *row.key,
        number,
    )
    system, briefing, examples = map(codec.unpack, packed)
    return Front(
        system,
        [
            Quote(q["line"], Place(*q["said_at"]), q["time"], q["source"], q["reason"])
            for q in briefing
        ],
        [codec.decode(each["role"], each) for each in examples],
    )


def read_details(tx: Transaction, row: Row) -> tuple[Json, str | None]:
    """The metadata, and the id of the conversation that this is a fork of."""
    metadata, source = first(
        tx.rows(
            """SELECT c.metadata, s.id FROM conversations c
               LEFT JOIN conversations s ON s.owner = c.owner AND s.number = c.forked_from
               WHERE c.owner = ? AND c.number = ?""",
            *row.key,
        )
    )
    return codec.unpack(metadata), source


def list_ids(
    tx: Transaction, owner: int, after: int | None, limit: int | None, *, newest_first: bool
) -> list[str]:
    sql = "SELECT id FROM conversations WHERE owner = ? AND "
    if newest_first:
        rows = tx.rows(
            sql + "number < ? ORDER BY number DESC LIMIT ?", owner, bound(after), bound(limit)
        )
    else:
        rows = tx.rows(sql + "number > ? ORDER BY number LIMIT ?", owner, after or 0, bound(limit))
    return [id for (id,) in rows]


def take_lease(tx: Transaction, row: Row, token: int, seconds: float) -> None:
    tx.run(
        """UPDATE conversations SET lease_token = ?, lease_until = {now} + ?
           WHERE owner = ? AND number = ?""",
        *(token, micros(seconds), *row.key),
    )


def renew_lease(tx: Transaction, key: tuple[int, int], token: int, seconds: float) -> bool:
    """A lease that has run out stays lost, even if nobody has taken it."""
    changed = tx.run(
        """UPDATE conversations SET lease_until = {now} + ?
           WHERE owner = ? AND number = ? AND lease_token = ? AND lease_until > {now}""",
        *(micros(seconds), *key, token),
    )
    return bool(changed)


def release_lease(tx: Transaction, key: tuple[int, int], token: int) -> None:
    tx.run(
        """UPDATE conversations SET lease_token = NULL, lease_until = NULL
           WHERE owner = ? AND number = ? AND lease_token = ?""",
        *(*key, token),
    )
