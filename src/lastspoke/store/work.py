"""The queue of background jobs, with their leases and retries."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from lastspoke.errors import ModelError
from lastspoke.messages import codec
from lastspoke.store import owners
from lastspoke.store.dialect import Transaction, chunks, micros, numbers

EMBED = "embed"
FOLD = "fold"
REFLECT = "reflect"
REINDEX = "reindex"
SUMMARIZE = "summarize"
_OF_A_CONVERSATION = (FOLD, REFLECT, SUMMARIZE)

_THIS = "owner = ? AND kind = ? AND conversation = ?"
_MINE = f"{_THIS} AND lease_token = ?"
_UNTRIED = "w.due_at <= ? AND (COALESCE(w.failed_at, 0) < ? OR w.next_at <= ?)"
_NOW = "(SELECT {now})"  # read once, so that an index can be searched for it
_FREED = "lease_token = NULL, lease_until = 0"
_INSERT = "INSERT INTO work (owner, kind, conversation, due_at, next_at, namespace)"
_ITS_NAMESPACE = "(SELECT namespace FROM owners WHERE id = ?)"
_IN_NAMESPACE = "owner IN (SELECT id FROM owners WHERE namespace = ?)"


class JobKey(NamedTuple):
    owner: int
    kind: str
    conversation: int = 0


class Job(NamedTuple):
    key: JobKey
    token: int
    epoch: int
    attempts: int


class Remit(NamedTuple):
    """The kinds and namespaces of job that a task takes. Only one per owner runs at a time."""

    kinds: Sequence[str]
    namespaces: Sequence[str] | None = None  # None is all


class Due(NamedTuple):
    """Selects the jobs for a flush: those due by a time, unless they have failed lately."""

    by: int
    not_failed_since: int
    or_backed_off_by: int


class Failed(NamedTuple):
    user: str
    conversation: str | None
    kind: str
    attempts: int
    failed_at: int
    next_at: int
    error: ModelError


def now(tx: Transaction) -> int:
    return int(tx.rows("SELECT {now}")[0][0])


def enqueue(tx: Transaction, due_at: dict[JobKey, int]) -> None:
    """Queues jobs. A job that is already queued stays as it is, since it finds its own work."""
    rows = ", ".join([f"(?, ?, ?, ?, ?, {_ITS_NAMESPACE})"] * len(due_at))
    values = (value for key, at in due_at.items() for value in (*key, at, at, key.owner))
    tx.send(f"{_INSERT} VALUES {rows} ON CONFLICT DO NOTHING", *values)


def enqueue_for_owners(tx: Transaction, kind: str, *, namespace: str | None, id: int = 0) -> None:
    """Makes a job due now for each owner in a namespace, or else for one, if it still exists."""
    where, value = ("id = ?", id) if namespace is None else ("namespace = ?", namespace)
    tx.run(
        f"""{_INSERT} SELECT id, ?, 0, {{now}}, {{now}}, namespace FROM owners WHERE {where}
            ON CONFLICT DO NOTHING""",
        *(kind, value),
    )


def owners_without_namespace(tx: Transaction) -> set[int]:
    """Returns the owners of jobs that lack their namespace, as an earlier release's do."""
    return {owner for (owner,) in tx.rows("SELECT owner FROM work WHERE namespace IS NULL")}


def set_namespace(tx: Transaction, owner: int) -> None:
    owners.epoch_of(tx, owner, lock=True)
    tx.run(f"UPDATE work SET namespace = {_ITS_NAMESPACE} WHERE owner = ?", owner, owner)


def delete_for(tx: Transaction, conversation: tuple[int, int]) -> None:
    sql = "DELETE FROM work WHERE owner = ? AND conversation = ? AND kind IN (?, ?, ?)"
    tx.run(sql, *conversation, *_OF_A_CONVERSATION)


def hasten(tx: Transaction, key: JobKey, due_at: int) -> None:
    sql = f"UPDATE work SET due_at = ?, next_at = ? WHERE {_THIS} AND due_at > ?"
    tx.send(sql, due_at, due_at, *key, due_at)


def next_due(
    tx: Transaction, remit: Remit, due: Due | None = None, *, but: Collection[int] = ()
) -> JobKey | None:
    """Returns the first job that can be claimed, leaving out the jobs of the owners in `but`.

    With no `due`, its back-off must be over.
    """
    free = f"w.owner NOT IN ({_holders(remit)} UNION ALL SELECT value FROM {{numbers}})"
    if due is None:
        return _first(tx, remit, f"w.next_at <= {_NOW} AND {free}", *remit.kinds, numbers(but))
    return _first_untried(tx, remit, due, free, *remit.kinds, numbers(but))


def queued(tx: Transaction, owner: int, kind: str) -> dict[int, ModelError | None]:
    """Maps each conversation that has a job of this kind to its last try's error, or None."""
    sql = "SELECT conversation, error FROM work WHERE owner = ? AND kind = ?"
    return {number: error and _unpack_error(error) for number, error in tx.rows(sql, owner, kind)}


def any_untried(tx: Transaction, remit: Remit, due: Due) -> bool:
    return _first_untried(tx, remit, due, "TRUE") is not None


def errors_since(tx: Transaction, remit: Remit, time: int) -> list[ModelError]:
    sql = f"""SELECT namespace, error FROM work
              WHERE kind IN ({_marks(remit.kinds)}) AND failed_at >= ? ORDER BY kind, next_at"""
    return [
        _unpack_error(error)
        for namespace, error in tx.rows(sql, *remit.kinds, time)
        if remit.namespaces is None or namespace in remit.namespaces
    ]


def claim(
    tx: Transaction, remit: Remit, due: Due | None, key: JobKey, seconds: float
) -> Job | None:
    """Takes a job's lease. Returns None if another worker got there first.

    A flush, which gives `due`, waits for a locked owner. The background gets None for one.
    """
    tx.expect(_busy_owners, remit)
    epoch = owners.epoch_of(tx, key.owner, lock=True) if due else owners.try_lock(tx, key.owner)
    token = owners.new_token()
    if epoch is None or key.owner in _busy_owners(tx, remit):
        return None
    when, times = ("w.next_at <= {now}", []) if due is None else (_UNTRIED, list(due))
    rows = tx.rows(
        f"""UPDATE work AS w SET lease_token = ?, lease_until = {{now}} + ?
            WHERE {_THIS} AND {when} RETURNING attempts""",
        *(token, micros(seconds), *key, *times),
    )
    return Job(key, token, epoch, rows[0][0]) if rows else None


def renew(tx: Transaction, job: Job, seconds: float) -> bool:
    sql = f"UPDATE work SET lease_until = {{now}} + ? WHERE {_MINE}"
    return bool(tx.run(sql, micros(seconds), *job.key, job.token))


def still_held(tx: Transaction, job: Job) -> bool:
    """Locks the owner and the job. A result may be committed only after this says yes."""
    if owners.epoch_of(tx, job.key.owner, lock=True) != job.epoch:
        return False
    return bool(tx.rows(f"SELECT 1 FROM work WHERE {_MINE} {{lock}}", *job.key, job.token))


def finish(tx: Transaction, job: Job) -> None:
    tx.send(f"DELETE FROM work WHERE {_MINE}", *job.key, job.token)


def release(tx: Transaction, job: Job) -> None:
    """Gives a job back as it was."""
    tx.run(f"UPDATE work SET {_FREED} WHERE {_MINE}", *job.key, job.token)


def requeue(tx: Transaction, job: Job, *, not_before: int | None = None) -> None:
    """Sends a job with more to do to the back, so that one large user cannot hold up the rest."""
    tx.send(
        f"""UPDATE work SET due_at = COALESCE(?, due_at), next_at = COALESCE(?, {{now}}),
                            attempts = 0, failed_at = NULL, error = NULL, {_FREED}
            WHERE {_MINE}""",
        *(not_before, not_before, *job.key, job.token),
    )


def fail(tx: Transaction, job: Job, error: ModelError, retry_in: float) -> None:
    packed = codec.pack({"kind": error.kind, "message": str(error)})
    tx.run(
        f"""UPDATE work SET next_at = {{now}} + ?, attempts = attempts + 1, failed_at = {{now}},
                            error = ?, {_FREED}
            WHERE {_MINE}""",
        *(micros(retry_in), packed, *job.key, job.token),
    )


def retry(tx: Transaction, namespace: str) -> int:
    """Ends the back-off of the namespace's failed jobs, and returns how many there are."""
    sql = f"UPDATE work SET next_at = {{now}} WHERE failed_at IS NOT NULL AND {_IN_NAMESPACE}"
    return tx.run(sql, namespace)


def count_by_state(tx: Transaction, namespace: str) -> dict[str, int]:
    rows = tx.rows(
        f"""SELECT CASE WHEN lease_until > {{now}} THEN 'running'
                        WHEN failed_at IS NOT NULL THEN 'failed'
                        WHEN next_at <= {{now}} THEN 'due' ELSE 'waiting' END, COUNT(*)
            FROM work WHERE {_IN_NAMESPACE} GROUP BY 1""",
        namespace,
    )
    return dict(rows)


def count_by_kind(tx: Transaction, namespace: str) -> dict[str, int]:
    sql = f"SELECT kind, COUNT(*) FROM work WHERE {_IN_NAMESPACE} GROUP BY kind ORDER BY kind"
    return dict(tx.rows(sql, namespace))


def latest_failures(tx: Transaction, namespace: str, limit: int) -> list[Failed]:
    rows = tx.rows(
        """SELECT o.name, c.id, w.kind, w.attempts, w.failed_at, w.next_at, w.error
           FROM work w JOIN owners o ON o.id = w.owner
           LEFT JOIN conversations c ON c.owner = w.owner AND c.number = w.conversation
           WHERE o.namespace = ? AND w.failed_at IS NOT NULL ORDER BY w.failed_at DESC LIMIT ?""",
        namespace,
        limit,
    )
    return [Failed._make([*row[:-1], _unpack_error(row[-1])]) for row in rows]


def _unpack_error(packed: bytes) -> ModelError:
    error = codec.unpack(packed)
    return ModelError(error["message"], kind=error["kind"])


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def _busy_owners(tx: Transaction, remit: Remit) -> set[int]:
    return {owner for (owner,) in tx.rows(_holders(remit), *remit.kinds)}


def _holders(remit: Remit) -> str:
    """Returns SQL for the owners whose jobs are running. Its parameters are the kinds.

    The kind is made an expression, so that the planner goes by the few leases and not by the queue.
    """
    return f"""SELECT h.owner FROM work h WHERE h.lease_until > 0 AND h.lease_until > {_NOW}
               AND h.kind || '' IN ({_marks(remit.kinds)})"""


def _first_untried(
    tx: Transaction, remit: Remit, due: Due, where: str, *values: object
) -> JobKey | None:
    """Looks for a job that is backing off only at last, as those lie among all that are not due."""
    time, where = now(tx), f"{_UNTRIED} AND {where}"
    ready = _first(tx, remit, f"w.next_at <= ? AND {where}", time, *due, *values)
    return ready or _first(tx, remit, f"w.next_at > ? AND {where}", time, *due, *values)


def _first(tx: Transaction, remit: Remit, where: str, *values: object) -> JobKey | None:
    """Returns the remit's first job that meets an SQL condition.

    Each kind of each namespace is a queue of its own in the index, of which only the head is read.
    The head comes as text, since a subquery gives one value and SQLite has no lateral join.
    """
    queue = "w.kind = k.column1" + (
        "" if remit.namespaces is None else " AND w.namespace = n.column1"
    )
    heads = []
    for _, names in chunks([""] if remit.namespaces is None else remit.namespaces):
        heads += tx.rows(
            f"""SELECT (SELECT w.next_at || ' ' || w.owner || ' ' || w.conversation FROM work w
                        WHERE {queue} AND {where} ORDER BY w.next_at LIMIT 1), k.column1
                FROM {_table(remit.kinds)} AS k CROSS JOIN {_table(names)} AS n""",
            *(*values, *remit.kinds, *names),
        )
    found = []
    for head, kind in heads:
        if head:
            next_at, owner, conversation = map(int, head.split())
            found.append((next_at, JobKey(owner, kind, conversation)))
    return min(found)[1] if found else None


def _table(values: Sequence[str]) -> str:
    """Returns SQL for a table of so many parameters. Both databases name its column `column1`."""
    return f"(VALUES {', '.join(['(?)'] * len(values))})"
