"""Appends to `lastspoke serve` on loopback, as fast as it answers."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from common.results import Json

from timed.clock import summarize
from timed.ours import SCRATCH, address, tidy
from timed.places import Place
from timed.workload import Workload

HOST = "127.0.0.1"
CLIENTS = 8
WARM_UP, SECONDS = 3, 8
PATIENCE = 60
RATE = 10_000_000  # requests a minute, so that the limit for a key is not what is measured


def serve_appends(place: Place, work: Workload) -> Json:
    """One worker, with its background embedding on. Each client is a user of its own."""
    with _server(place) as (port, key), ThreadPoolExecutor(CLIENTS) as pool:
        start = time.perf_counter() + WARM_UP
        tasks = [pool.submit(_client, port, key, n, start, work) for n in range(CLIENTS)]
        seconds = [each for task in tasks for each in task.result()]
    tidy(place)
    return summarize(seconds) | {"per_second": len(seconds) / SECONDS, "clients": CLIENTS}


def _client(port: int, key: str, number: int, start: float, work: Workload) -> list[float]:
    path = f"/v1/users/{SCRATCH}client-{number}/conversations/served/messages"
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    texts, seconds = work.new_texts(), []
    with closing(HTTPConnection(HOST, port, timeout=PATIENCE)) as connection:
        while (sent := time.perf_counter()) < start + SECONDS:
            body = json.dumps({"messages": [{"role": "user", "content": next(texts)}]})
            connection.request("POST", path, body.encode(), headers)
            response = connection.getresponse()
            answer = response.read()
            if response.status != 201:
                raise RuntimeError(f"The server answered {response.status}: {answer!r}")
            if start <= (answered := time.perf_counter()) < start + SECONDS:
                seconds.append(answered - sent)
    return seconds


@contextmanager
def _server(place: Place) -> Iterator[tuple[int, str]]:
    """Its port and an API key."""
    command = [sys.executable, "-m", "lastspoke"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("LASTSPOKE_")}
    env["LASTSPOKE_DB"] = address(place)
    made = subprocess.run([*command, "keys", "create"], env=env, capture_output=True, check=True)
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    command += ["serve", "--host", HOST, "--port", str(port), "--key-rate", str(RATE)]
    with (
        tempfile.TemporaryFile("w+") as log,  # it logs each request
        subprocess.Popen(command, env=env, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + PATIENCE
            while not _listens(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"The server did not start:\n{log.read()}")
                time.sleep(0.1)
            yield port, made.stdout.decode().strip()
        finally:
            process.terminate()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
