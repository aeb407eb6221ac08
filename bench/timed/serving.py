"""Requests to a server on loopback, as fast as it answers."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path
from threading import Barrier

from common.results import Json

from timed.clock import summarize, timed
from timed.copies import copy_user
from timed.ours import LONG, SCRATCH, address, tidy
from timed.places import Place, query
from timed.workload import Workload, user_with

HOST = "127.0.0.1"
CLIENTS = 8
WARM_UP = 10  # requests by each client before any is timed
SECONDS = 8
PATIENCE = 60
RATE = 10_000_000  # requests a minute, so that the limit for a key is not what is measured

USERS = [f"{SCRATCH}client-{number}" for number in range(CLIENTS)]
SERVE = ["lastspoke", "serve", "--key-rate", str(RATE)]
SERVERS = {
    "": SERVE,
    ": with --no-background": [*SERVE, "--no-background"],
    ": a bare FastAPI route instead": ["uvicorn", "timed.bare_app:app"],
}

Request = Callable[[str, str], tuple[str, Json]]  # from a user and a text to a path and a body


def serve_appends(place: Place, command: list[str], work: Workload) -> Json:
    """Measures appends to one worker. Each client is a user of its own."""

    def append(user: str, text: str) -> tuple[str, Json]:
        path = f"/v1/users/{user}/conversations/served/messages"
        return path, {"messages": [{"role": "user", "content": text}]}

    return _load(place, command, append, work.new_texts)


def serve_chats(place: Place, workers: int, work: Workload) -> Json:
    """Measures whole turns with a full window. Each client is a copy of the smallest user.

    Each turn has a connection of its own, or the first worker to wake would keep all the clients.
    """

    def say(user: str, text: str) -> tuple[str, Json]:
        return "/v1/user_message", {"user": user, "conversation_id": LONG, "text": text}

    copy_user(address(place), user_with(min(work.plan.sizes)), USERS)
    # The users were loaded with no model, and the agent's would now learn from all their past.
    query(address(place), "DELETE FROM lastspoke.work")
    command = [*SERVE, "--agent", "timed.instant_agent:agent", "--workers", str(workers)]
    return _load(place, command, say, work.queries, keep_alive=False)


def _load(
    place: Place,
    command: list[str],
    request: Request,
    texts: Callable[[], Iterator[str]],
    *,
    keep_alive: bool = True,
) -> Json:
    with _server(place, command) as (port, key), ThreadPoolExecutor(CLIENTS) as pool:
        warm = Barrier(CLIENTS, timeout=PATIENCE)
        streams = [map(lambda text, user=user: request(user, text), texts()) for user in USERS]
        tasks = [pool.submit(_client, port, key, warm, each, keep_alive) for each in streams]
        seconds = [each for task in tasks for each in task.result()]
    tidy(place)
    return summarize(seconds) | {"per_second": len(seconds) / SECONDS}


def _client(
    port: int, key: str, warm: Barrier, requests: Iterator[tuple[str, Json]], keep_alive: bool
) -> list[float]:
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    headers |= {} if keep_alive else {"Connection": "close"}

    def send(path: str, body: Json) -> None:
        connection.request("POST", path, json.dumps(body).encode(), headers)
        response = connection.getresponse()
        answer = response.read()
        if response.status not in (200, 201):
            raise RuntimeError(f"The server answered {response.status}: {answer!r}")

    with closing(HTTPConnection(HOST, port, timeout=PATIENCE)) as connection:
        for request in islice(requests, WARM_UP):
            send(*request)
        warm.wait()
        end, seconds = time.perf_counter() + SECONDS, []
        while time.perf_counter() < end:
            seconds.append(timed(send, *next(requests)))
    return seconds[:-1]  # the last ended too late


@contextmanager
def _server(place: Place, command: list[str]) -> Iterator[tuple[int, str]]:
    """Yields its port and an API key, once all of its workers have started."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("LASTSPOKE_")}
    env |= {"LASTSPOKE_DB": address(place), "PYTHONPATH": str(Path(__file__).parent.parent)}
    migrate = [sys.executable, "-m", "lastspoke", "migrate"]
    subprocess.run(migrate, env=env, capture_output=True, check=True)
    create_key = [sys.executable, "-m", "lastspoke", "keys", "create"]
    made = subprocess.run(create_key, env=env, capture_output=True, check=True)
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    workers = int(command[-1]) if "--workers" in command else 1
    command = [sys.executable, "-m", *command, "--host", HOST, "--port", str(port)]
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
            time.sleep(5 * (workers - 1))  # for the others to start, as they share the cores
            yield port, made.stdout.decode().strip()
        finally:
            process.terminate()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
