"""Receipts: proof that a request has been carried out, without a word of what it said."""

from lastspoke.store import work
from lastspoke.store.dialect import Transaction, bound


def find(tx: Transaction, digest: bytes) -> bytes | None:
    """The digest of the request that it was given for."""
    sql = "SELECT request FROM receipts WHERE digest = ? AND expires_at > {now}"
    return next((request for (request,) in tx.rows(sql, digest)), None)


def add(tx: Transaction, digest: bytes, request: bytes, lifetime: int) -> None:
    now = work.now(tx)  # as a value, so that PostgreSQL can use the index
    tx.run("DELETE FROM receipts WHERE expires_at <= ?", now)
    sql = "INSERT INTO receipts VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    tx.run(sql, digest, request, now + lifetime)


def add_for_ever(tx: Transaction, digest: bytes) -> bool:
    """False if it was there. Another transaction that is adding it is waited for."""
    sql = "INSERT INTO receipts VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    return bool(tx.run(sql, digest, b"", bound(None)))
