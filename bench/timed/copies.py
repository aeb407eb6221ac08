"""Copies and removes lastspoke's users in SQL, which is far quicker than storing them anew.

It takes every table that has an `owner` column, so it knows no more of the schema than that.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import psycopg

_COLUMNS = {
    "sqlite": "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
    " WHERE t.type = 'table'",
    "postgres": "SELECT table_name, column_name FROM information_schema.columns"
    " WHERE table_schema = current_schema()",
}


def copy_user(url: str, user: str, names: Sequence[str]) -> None:
    with _transaction(url) as (db, tables, mark):
        [(source,)] = db.execute(f"SELECT id FROM owners WHERE name = {mark}", [user]).fetchall()
        [(last,)] = db.execute("SELECT max(id) FROM owners").fetchall()
        same = ", ".join(f'"{each}"' for each in tables["owners"] if each not in ("id", "name"))
        db.executemany(
            f"INSERT INTO owners (name, {same}) SELECT {mark}, {same} FROM owners"
            f" WHERE id = {source}",
            [[name] for name in names],
        )
        for table, columns in _owned(tables):
            into = ", ".join(f'"{each}"' for each in columns)
            values = ", ".join("o.id" if each == "owner" else f't."{each}"' for each in columns)
            db.execute(
                f"INSERT INTO {table} ({into}) SELECT {values} FROM owners o CROSS JOIN {table} t"
                f" WHERE o.id > {last} AND t.owner = {source} ORDER BY o.id"
            )


def remove_users(url: str, prefix: str) -> int:
    """Gives their number."""
    with _transaction(url) as (db, tables, mark):
        found = db.execute(f"SELECT id FROM owners WHERE name LIKE {mark}", [f"{prefix}%"])
        ids = found.fetchall()
        for table, _ in _owned(tables):
            db.executemany(f"DELETE FROM {table} WHERE owner = {mark}", ids)
        db.executemany(f"DELETE FROM owners WHERE id = {mark}", ids)
    return len(ids)


def _owned(tables: dict[str, list[str]]) -> Iterator[tuple[str, list[str]]]:
    return ((table, columns) for table, columns in tables.items() if "owner" in columns)


@contextmanager
def _transaction(url: str) -> Iterator[tuple[Any, dict[str, list[str]], str]]:
    """A cursor, each table's columns, and the mark for a parameter.

    Foreign keys go unchecked, so that the order of the tables does not matter.
    """
    postgres = url.startswith("postgresql://")
    with closing(psycopg.connect(url) if postgres else sqlite3.connect(url, timeout=60)) as opened:
        db = opened.cursor()
        if postgres:
            db.execute("SET search_path = lastspoke; SET session_replication_role = replica")
        tables: dict[str, list[str]] = {}
        for table, column in db.execute(_COLUMNS["postgres" if postgres else "sqlite"]).fetchall():
            tables.setdefault(table, []).append(column)
        yield db, tables, "%s" if postgres else "?"
        opened.commit()
        if not postgres:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
