"""The queue of derived work."""

from typing import NamedTuple

from lastspoke.messages import codec
from lastspoke.store import owners
from lastspoke.store.dialect import Transaction, micros

EMBED = "embed"
FOLD = "fold"

_THIS = "owner = ? AND kind = ? AND conversation = ?"
_UNTRIED = "due_at <= ? AND COALESCE(failed_at, 0) < ?"
_INSERT = "INSERT INTO work (owner, kind, conversation, due_at, next_at) VALUES (?, ?, ?, ?, ?)"


class JobKey(NamedTuple):
    owner: int
    kind: str
    conversation: int = 0


class Job(NamedTuple):
    key: JobKey
    token: int
    epoch: int | None
    attempts: int


def now(tx: Transaction) -> int:
    return int(tx.rows("SELECT {now}")[0][0])


def enqueue(tx: Transaction, key: JobKey, due_at: int) -> None:
    """A job that is already queued stays as it is: it looks for itself at what there is to do."""
    tx.run(_INSERT + " ON CONFLICT DO NOTHING", *key, due_at, due_at)


def hasten(tx: Transaction, key: JobKey, due_at: int) -> None:
    sql = f"UPDATE work SET due_at = ?, next_at = ? WHERE {_THIS} AND due_at > ?"
    tx.run(sql, due_at, due_at, *key, due_at)


def next_due(tx: Transaction, kind: str, *, flush_at: int | None = None) -> JobKey | None:
    """A job that nobody holds. A flush ignores back-off, but tries each failing job only once."""
    due, times = "next_at <= {now}", []
    if flush_at is not None:
        due, times = _UNTRIED, [flush_at, flush_at]
    rows = tx.rows(
        f"""SELECT owner, kind, conversation FROM work
            WHERE kind = ? AND lease_until <= {{now}} AND {due} ORDER BY next_at LIMIT 1""",
        kind,
        *times,
    )
    return JobKey(*rows[0]) if rows else None


def claim(tx: Transaction, key: JobKey, seconds: float) -> Job | None:
    token = owners.new_token()
    rows = tx.rows(
        f"""UPDATE work SET lease_token = ?, lease_until = {{now}} + ?
            WHERE {_THIS} AND lease_until <= {{now}} RETURNING attempts""",
        *(token, micros(seconds), *key),
    )
    return Job(key, token, owners.epoch_of(tx, key.owner), rows[0][0]) if rows else None


def still_held(tx: Transaction, job: Job) -> bool:
    """Locks the owner and the job. A result may be committed only after this says yes."""
    if owners.epoch_of(tx, job.key.owner, lock=True) != job.epoch:
        return False
    return bool(
        tx.rows(
            f"SELECT 1 FROM work WHERE {_THIS} AND lease_token = ? {{lock}}", *job.key, job.token
        )
    )


def finish(tx: Transaction, job: Job) -> None:
    tx.run(f"DELETE FROM work WHERE {_THIS} AND lease_token = ?", *job.key, job.token)


def requeue(tx: Transaction, job: Job) -> None:
    """Sends a job with more to do to the back, so that one large user cannot hold up the rest."""
    tx.run(
        f"""UPDATE work SET next_at = {{now}}, attempts = 0, failed_at = NULL, error = NULL,
                            lease_token = NULL, lease_until = 0
            WHERE {_THIS} AND lease_token = ?""",
        *(*job.key, job.token),
    )


def fail(tx: Transaction, job: Job, error: str, retry_in: float) -> None:
    tx.run(
        f"""UPDATE work SET next_at = {{now}} + ?, attempts = attempts + 1, failed_at = {{now}},
                            error = ?, lease_token = NULL, lease_until = 0
            WHERE {_THIS} AND lease_token = ?""",
        *(micros(retry_in), codec.pack(error), *job.key, job.token),
    )


def any_untried(tx: Transaction, kind: str, flush_at: int) -> bool:
    """Whether a job that was due by `flush_at` has neither finished nor failed since."""
    sql = f"SELECT 1 FROM work WHERE kind = ? AND {_UNTRIED} LIMIT 1"
    return bool(tx.rows(sql, kind, flush_at, flush_at))


def errors_since(tx: Transaction, kind: str, flush_at: int) -> list[str]:
    rows = tx.rows("SELECT error FROM work WHERE kind = ? AND failed_at >= ?", kind, flush_at)
    return [codec.unpack(error) for (error,) in rows]
