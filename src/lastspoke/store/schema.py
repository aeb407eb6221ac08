"""Numbered migrations.

A released migration is never edited. A new one takes nothing away, so that the previous release
keeps running during a deploy. One that older code cannot live with must say so in a line
`-- needs: N`, and code that knows fewer than N migrations then refuses the database. A line
`-- only: PostgreSQL` makes it a no-op on SQLite.
"""

import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from lastspoke.errors import StorageError
from lastspoke.store.dialect import Dialect, Transaction


class Migration(NamedTuple):
    number: int
    needs: int
    statements: list[str]
    only: str | None = None  # the one kind of database that it changes


@cache
def migrations() -> list[Migration]:
    found = []
    for file in (files("lastspoke.store") / "migrations").iterdir():
        if file.name.endswith(".sql"):
            sql = file.read_text(encoding="utf-8")
            needs = re.search(r"^-- needs: (\d+)", sql, re.MULTILINE)
            statements = [each for each in re.sub(r"--.*", "", sql).split(";") if each.strip()]
            only = re.search(r"^-- only: (\w+)", sql, re.MULTILINE)
            number, oldest = int(file.name[:4]), int(needs[1]) if needs else 1
            found.append(Migration(number, oldest, statements, only[1] if only else None))
    return sorted(found)


def ensure_schema(dialect: Dialect, *, migrate: bool) -> list[int]:
    """Returns the numbers of the migrations that this call applied."""
    with dialect.transaction(write=False) as tx:
        if not _missing(dialect, tx):
            return []
    if not migrate:
        raise StorageError(
            f"{dialect.label}: the schema is missing or out of date. Run `lastspoke migrate`."
        )
    with dialect.transaction(write=True) as tx:
        dialect.prepare_to_migrate(tx)
        tx.run(
            """CREATE TABLE IF NOT EXISTS lastspoke_migrations (
                number BIGINT PRIMARY KEY, needs BIGINT NOT NULL, applied_at BIGINT NOT NULL)"""
        )
        missing = _missing(dialect, tx)  # another process may have got here first
        for migration in missing:
            for statement in migration.statements if migration.only in (None, dialect.kind) else ():
                tx.run(statement)
            sql = "INSERT INTO lastspoke_migrations VALUES (?, ?, {now})"
            tx.run(sql, migration.number, migration.needs)
    return [migration.number for migration in missing]


def _missing(dialect: Dialect, tx: Transaction) -> list[Migration]:
    sql = "SELECT number, needs FROM lastspoke_migrations"
    applied = dict(tx.rows(sql)) if dialect.has_migrations(tx) else {}
    needed, known = max(applied.values(), default=0), migrations()[-1].number
    if needed > known:
        raise StorageError(
            f"{dialect.label}: a newer lastspoke wrote this schema. It needs version {needed}, "
            f"and this release knows {known}. Upgrade lastspoke."
        )
    return [migration for migration in migrations() if migration.number not in applied]
