"""Throwaway servers on loopback. Each lives in a temporary folder for one `with` block.

    with Postgres() as postgres, PgBouncer(postgres) as pooler:
        Memory(pooler.url)  # or postgres.url

PostgreSQL keeps its default durability, so a commit costs what it would in production.
"""

import glob
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import psycopg

USER = "bench"
PATIENCE = 120  # seconds, which covers recovery from a crash


class ServerError(Exception):
    pass


class Server:
    """A child process that speaks PostgreSQL's protocol."""

    def __init__(self, program: Path, password: str) -> None:
        self.program, self.password = program, password
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self.url = f"postgresql://{USER}:{password}@127.0.0.1:{self.port}/postgres"

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory("", "lastspoke-")))
            if owner := _unprivileged():
                os.chown(self.folder, owner["user"], owner["group"])
            self._arguments = self._prepare()
            self.start()
            stack.callback(self.stop)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def start(self) -> None:
        """Returns once it answers queries."""
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(
                [self.program, *self._arguments],
                cwd=self.folder,
                stdout=log,
                stderr=log,
                **_unprivileged(),
            )
        deadline = time.monotonic() + PATIENCE
        while not self._answers():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                said = (self.folder / "log").read_text(errors="replace")[-2000:]
                raise ServerError(f"{self.program.name} did not start:\n{said}")
            time.sleep(0.05)

    def stop(self) -> None:
        """At once. PostgreSQL writes no checkpoint, so its next start is a crash recovery."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait(PATIENCE)

    def _prepare(self) -> list[str]:
        """Fills the folder, and gives the program's arguments."""
        raise NotImplementedError

    def _answers(self) -> bool:
        try:
            with psycopg.connect(self.url, connect_timeout=5) as connection:
                connection.execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True


class Postgres(Server):
    def __init__(self, **settings: object) -> None:
        """Takes the server's settings by name, such as `shared_buffers="1GB"`."""
        initdb = _find("initdb", "/usr/lib/postgresql/*/bin", package="PostgreSQL")
        super().__init__(initdb.with_name("postgres"), secrets.token_hex(8))
        self._settings = settings

    def _prepare(self) -> list[str]:
        (self.folder / "password").write_text(self.password)
        options = f"-D data -U {USER} --pwfile password -A password -E UTF8 --locale C --no-sync"
        done = subprocess.run(
            [self.program.with_name("initdb"), *options.split()],
            cwd=self.folder,
            capture_output=True,
            text=True,
            **_unprivileged(),
        )
        if done.returncode:
            raise ServerError(f"initdb failed:\n{done.stderr}")
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        return ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", *settings]


class PgBouncer(Server):
    """In transaction mode: each of a client's transactions may get another server connection."""

    def __init__(self, postgres: Postgres, *, pool_size: int = 4) -> None:
        super().__init__(_find("pgbouncer", "/usr/sbin", package="PgBouncer"), postgres.password)
        self._behind, self._pool_size = postgres, pool_size

    def _prepare(self) -> list[str]:
        (self.folder / "users").write_text(f'"{USER}" "{self.password}"\n')
        lines = [
            "[databases]",
            f"postgres = host=127.0.0.1 port={self._behind.port}",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = plain",
            "auth_file = users",
            "pool_mode = transaction",
            f"default_pool_size = {self._pool_size}",
            "server_round_robin = 1",  # or a client would mostly get the connection it just had
            "server_login_retry = 1",  # by default it waits 15 seconds after a failure
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        return ["pgbouncer.ini"]

    def stop(self) -> None:
        """Older ones have no handler for SIGQUIT, which a shell's background job ignores."""
        self._process.kill()
        self._process.wait(PATIENCE)


def _find(program: str, folders: str, *, package: str) -> Path:
    """On the path, or else where Debian puts it."""
    found = shutil.which(program) or max(glob.glob(f"{folders}/{program}"), default=None)
    if not found:
        raise ServerError(f"No {program} was found. Install {package}, or put it on the path.")
    return Path(found).resolve()


def _unprivileged() -> dict[str, Any]:
    """Arguments for `subprocess` that shed root, which both servers refuse to run as."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
