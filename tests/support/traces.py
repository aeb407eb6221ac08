"""Searches a whole database for a text: SQLite's files byte by byte, and PostgreSQL's tables."""

import glob
import subprocess

import psycopg


def found(url, marker):
    if not url.startswith("postgres"):
        # In another process, since closing a file here would drop SQLite's locks on it.
        command = ["grep", "--quiet", "--text", "--fixed-strings", marker, *glob.glob(f"{url}*")]
        status = subprocess.run(command, check=False).returncode
        assert status in (0, 1)
        return status == 0
    server, _, schema = url.rpartition("schema=")
    with psycopg.connect(server[:-1]) as connection:
        tables = connection.execute(
            "SELECT tablename FROM pg_tables WHERE schemaname = %s", [schema]
        )
        rows = [
            row
            for (table,) in tables.fetchall()
            for row in connection.execute(f"SELECT * FROM {schema}.{table}")
        ]
    return marker in repr(rows)
