"""What is kept for a namespace as a whole: its settings, and what its learning has spent."""

from lastspoke.messages import codec
from lastspoke.messages.completion import Usage
from lastspoke.messages.parts import Json
from lastspoke.store.dialect import Transaction, bound, first

DAY = 86_400_000_000

_SETTINGS = "SELECT settings FROM namespaces WHERE name = ?"


def read_settings(tx: Transaction, namespace: str, *, lock: bool = False) -> Json:
    if lock:
        sql = "INSERT INTO namespaces (name, settings) VALUES (?, ?) ON CONFLICT DO NOTHING"
        tx.run(sql, namespace, codec.pack({}))
    row = first(tx.rows(_SETTINGS + " {lock}" if lock else _SETTINGS, namespace))
    return codec.unpack(row[0]) if row else {}


def save_settings(
    tx: Transaction,
    namespace: str,
    settings: Json,
    *,
    reflect_every: int | None,
    retain: int | None,
) -> None:
    sql = "UPDATE namespaces SET settings = ?, reflect_every = ?, retain = ? WHERE name = ?"
    tx.run(sql, codec.pack(settings), reflect_every, retain, namespace)


def count_call(tx: Transaction, namespace: str, day: int, cap: int | None) -> bool:
    """Counts a call before it is made. False, and not counted, if the cap is reached."""
    return cap != 0 and bool(
        tx.run(
            """INSERT INTO spending (namespace, day, calls) VALUES (?, ?, 1)
               ON CONFLICT (namespace, day) DO UPDATE SET calls = spending.calls + 1
               WHERE spending.calls < ?""",
            *(namespace, day, bound(cap)),
        )
    )


def count_tokens(tx: Transaction, namespace: str, day: int, usage: Usage) -> None:
    tx.run(
        """UPDATE spending SET input_tokens = input_tokens + ?, output_tokens = output_tokens + ?,
                               cached_tokens = cached_tokens + ?
           WHERE namespace = ? AND day = ?""",
        *(usage.input_tokens, usage.output_tokens, usage.cached_tokens, namespace, day),
    )


def spent_since(tx: Transaction, namespace: str, day: int) -> list[tuple[int, int, Usage]]:
    """Each day with its calls and tokens, the latest first."""
    rows = tx.rows(
        """SELECT day, calls, input_tokens, output_tokens, cached_tokens FROM spending
           WHERE namespace = ? AND day >= ? ORDER BY day DESC""",
        namespace,
        day,
    )
    return [(day, calls, Usage(*tokens)) for day, calls, *tokens in rows]
