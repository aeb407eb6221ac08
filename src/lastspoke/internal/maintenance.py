"""Looks after an installation: its database, its worker and its embedder."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

from lastspoke.aio.bridge import drive
from lastspoke.engine.reindex import Reindexer as Reindexer
from lastspoke.errors import InvalidInput
from lastspoke.memory import Memory
from lastspoke.recall.embedders.choice import read_embedder
from lastspoke.recall.embedders.embedder import Embedder
from lastspoke.recall.embedders.files import ModelSource
from lastspoke.recall.embedders.onnx import OnnxEmbedder
from lastspoke.store import work
from lastspoke.store.address import open_dialect
from lastspoke.store.check.scan import Finding as Finding
from lastspoke.store.check.scan import findings


def ping(memory: Memory) -> None:
    """Raises unless the database answers, and this release can use its schema."""
    with memory._engine.database.read() as tx:
        work.now(tx)


def migrate(memory: Memory) -> list[int]:
    """Applies the pending migrations, and returns their numbers."""
    return memory._engine.database.migrate()


def back_up(memory: Memory, file: Path) -> None:
    memory._engine.database.back_up(file)


def check(url: str, limit: int) -> tuple[str, list[Finding]]:
    """Returns the database's name without its password, and its first faults. Writes nothing."""
    dialect = open_dialect(
        url, schema=None, pool_size=None, timeout=None, create=False, read_only=True
    )
    with closing(dialect):
        found = list(islice(findings(dialect), limit))
        return dialect.label, found


def learn_for(memory: Memory, namespace: str | None) -> None:
    """Has the memory's model do the jobs of this namespace, or with None of all namespaces."""
    memory._engine.learner.serve(None if namespace is None else [namespace])


def prepare_embedder(memory: Memory) -> None:
    """Loads the embedder if its files are here, and otherwise starts to download them."""
    if embedder := memory._engine.embedder:
        embedder.ready()


def start_worker(memory: Memory) -> None:
    """Takes up the jobs that an earlier run left queued, without waiting for a write."""
    memory._engine.worker.start()


@contextmanager
def polling_worker(memory: Memory, *, poll: float, grace: float) -> Iterator[None]:
    """Runs jobs for as long as the block lasts. Running ones then get `grace` seconds to end."""
    worker = memory._engine.worker
    worker.poll = poll
    worker.start(even_without_background=True)
    yield
    worker.stop()
    worker.join(grace)


async def close(memory: Memory, timeout: float) -> None:
    """Closes the memory without blocking the event loop, which an async model still needs."""
    await drive(memory._close(timeout))


def reindexer(memory: Memory, namespace: str | None) -> tuple[Reindexer, Embedder | None]:
    """Returns a reindexer for one namespace or all, and the memory's embedder, loaded."""
    engine = memory._engine
    if engine.embedder:
        engine.embedder.load()
    return Reindexer(engine.database, engine.embedder, namespace), engine.embedder


def download_embedder(name: str, *, force: bool) -> str:
    if not isinstance(embedder := read_embedder(name), OnnxEmbedder):
        raise InvalidInput(f"{embedder!r} runs elsewhere, so there is nothing to download.")
    return embedder.download(force=force)


def download_reranker(name: str, *, force: bool) -> Path:
    return ModelSource(name).download(force=force).tokenizer.parent
