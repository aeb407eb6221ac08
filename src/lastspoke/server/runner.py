"""Runs the app under uvicorn, for `lastspoke serve`."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from lastspoke.errors import InvalidInput, LastspokeError
from lastspoke.internal import maintenance
from lastspoke.server.metrics import SHARED_FOLDER

_APP_THREADS = 512  # for tools and models that block: each holds one for as long as it takes
# A turn gives up the interpreter's lock at each of its many reads and writes. While another
# thread computes, getting it back takes this long each time, and Python's default is 5 ms.
_SWITCH_INTERVAL = 0.0005
# A full collection stops every thread, and by default a large batch sets off about ten.
_COLLECTIONS_PER_FULL = 100
_BACKLOG = 2048
_CLOSING = 3  # seconds for background work, which stays queued if that is not enough
_KEEP_ALIVE = 75  # longer than a load balancer's usual 60 s, so that it is the one to hang up


def own(app: FastAPI) -> FastAPI:
    """Gives the app a thread pool, gets its memory ready, and closes that on shutdown.

    This is only for an app that shares its process, event loop and memory with nothing else.
    """
    inner, memory = app.router.lifespan_context, app.state.service.memory

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_APP_THREADS))
        maintenance.prepare_embedder(memory)  # loading it later would hold up every request
        _share_the_interpreter()
        logging.getLogger("uvicorn.error").addFilter(_is_no_cancellation)
        maintenance.start_worker(memory)
        async with inner(app):
            yield
        await maintenance.close(memory, _CLOSING)

    app.router.lifespan_context = lifespan
    return app


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:
        raise InvalidInput(f"Cannot listen there: {error}. Try another --port or --host.") from None
    # asyncio does not set this option on a socket that it is given.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_here(app: FastAPI, listener: socket.socket, drain: int) -> None:
    # Once it has drained, uvicorn raises the signal again. This makes that a clean exit.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(_config(app, app, drain, 1)).run([listener])


def run_workers(
    build: Callable[[], FastAPI], like: FastAPI, listener: socket.socket, drain: int, workers: int
) -> None:
    with tempfile.TemporaryDirectory(prefix="lastspoke-metrics-") as folder:
        os.environ.setdefault(SHARED_FOLDER, folder)
        supervisor = Multiprocess(_config(build, like, drain, workers), [listener])
        supervisor.run()
    if any(each.exitcode == uvicorn.config.STARTUP_FAILURE for each in supervisor.processes):
        raise LastspokeError("A worker process could not start.")


def _share_the_interpreter() -> None:
    """Keeps a request that computes for long from slowing the process's other requests."""
    sys.setswitchinterval(_SWITCH_INTERVAL)
    gc.freeze()  # modules and routes stay for good, so no collection need walk them
    gc.set_threshold(*gc.get_threshold()[:2], _COLLECTIONS_PER_FULL)


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """Filters out the requests that uvicorn cancels when a drain times out, and logs as crashes."""
    return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)


def _config(
    app: FastAPI | Callable[[], FastAPI], like: FastAPI, drain: int, workers: int
) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        factory=app is not like,
        workers=workers,
        backlog=_BACKLOG,
        ws_max_size=like.state.service.max_frame,
        timeout_graceful_shutdown=drain,
        timeout_keep_alive=_KEEP_ALIVE,
        timeout_worker_healthcheck=30,
        log_level="warning",  # below that, it logs paths and queries, which name users
        access_log=False,
        server_header=False,
    )
