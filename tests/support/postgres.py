"""A throwaway PostgreSQL server on loopback."""

import glob
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path


def find_binaries():
    on_path = shutil.which("initdb")
    found = [on_path] if on_path else sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))
    return Path(found[-1]).resolve().parent if found else None


def unprivileged():
    """Arguments for `subprocess` that shed root, which PostgreSQL refuses to run as."""
    if os.geteuid():
        return {}
    import pwd

    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Server:
    def __init__(self, binaries):
        self.binaries, self.password = binaries, secrets.token_hex(8)
        self.folder = Path(tempfile.mkdtemp(prefix="lastspoke-pg-"))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://tester:{self.password}@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        (self.folder / "password").write_text(self.password)
        if owner := unprivileged():
            for path in (self.folder, self.folder / "password"):
                os.chown(path, owner["user"], owner["group"])
        options = "-D data -U tester --pwfile password -A password -E UTF8 --locale C --no-sync"
        self._run("initdb", *options.split())
        self.start()
        return self

    def __exit__(self, *exc_info):
        try:
            if (self.folder / "data" / "postmaster.pid").exists():
                self.stop()
        finally:
            shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync=off -c max_connections=200"
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-D", "data", "-m", "fast")

    def _run(self, program, *arguments):
        command = [self.binaries / program, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, **unprivileged()
        )
        assert done.returncode == 0, done.stdout + done.stderr
