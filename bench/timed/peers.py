"""The peers that store messages: mem0, LangGraph's stores and the Agents SDK's session."""

import asyncio
import hashlib
import sqlite3
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from agents import SQLiteSession
from common.mem0_setup import close_mem0, open_mem0
from common.minilm import DIMENSIONS, Embed
from langgraph.store.base import PutOp
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore

from timed.clock import Trial, timed
from timed.places import Place
from timed.system import Held, Limit, System
from timed.workload import SMALL_USER, Said, Workload, batches, user_with

BATCH = 500


class Peer(System):
    without_filler = ""  # the reason, if it gets none

    def load(self, work: Workload, held: Held, limit: Limit) -> None:
        def load_user(user: str, past: list[Said]) -> None:
            for batch in batches(past, BATCH):
                limit.check(self.place.disk_bytes)
                self.store_all(user, batch)
                held.messages += len(batch)

        held.note, small = self.without_filler, work.past(work.plan.per_filler)
        load_user(SMALL_USER, small)
        for size in work.plan.sizes:
            load_user(user_with(size), work.past(size))
            held.sizes.append(size)
        for user in [] if self.without_filler else work.plan.fillers[1:]:
            load_user(user, small)

    def store_all(self, user: str, batch: list[Said]) -> None:
        """By the quickest way that it offers."""
        raise NotImplementedError


class Mem0(Peer):
    """As `pip install mem0ai` gives it. Its keyword search would only add to its times."""

    without_filler = "a collection for each user and no filler, since it reads all of one to search"

    def __init__(self, place: Place, embed: Embed) -> None:
        super().__init__(place, embed)
        self._opened: dict[str, Any] = {}

    def close(self) -> None:
        for memory in self._opened.values():
            close_mem0(memory)

    def store_all(self, user: str, batch: list[Said]) -> None:
        """The rows that `add` writes one at a time."""
        memory, now = self._of(user), datetime.now(UTC).isoformat()
        ids = [str(uuid.uuid4()) for _ in batch]
        common = {"user_id": user, "created_at": now, "updated_at": now}
        payloads = [
            {
                "role": said["role"],
                "data": said["content"],
                "text_lemmatized": said["content"],
                "hash": hashlib.md5(said["content"].encode()).hexdigest(),
                **common,
            }
            for said in batch
        ]
        vectors = [self.embed(said["content"]).tolist() for said in batch]
        with nullcontext() if self.place.url else _without_syncs(memory.vector_store):
            memory.vector_store.insert(vectors=vectors, payloads=payloads, ids=ids)
        memory.db.batch_add_history(
            [
                {"memory_id": id, "new_memory": each["data"], "event": "ADD", **each}
                for id, each in zip(ids, payloads, strict=True)
            ]
        )

    def recall(self, user: str, query: str) -> list[object]:
        return self._of(user).search(query, top_k=10, filters={"user_id": user})["results"]

    @contextmanager
    def appends(self, user: str, work: Workload) -> Iterator[Trial]:
        memory, texts, added = self._of(user), work.new_texts(), []

        def append(text: str) -> None:
            added.extend(memory.add(text, user_id=user, infer=False)["results"])

        try:
            yield Trial(lambda: timed(append, next(texts)))
        finally:
            for each in added:
                memory.vector_store.delete(each["id"])

    def _of(self, user: str) -> Any:
        if user not in self._opened:
            folder = self.place.folder / user
            self._opened[user] = open_mem0(folder, self.embed, postgres=self.place.url)
        return self._opened[user]


class LangGraphStore(Peer):
    """Both search exactly. With pgvector's default HNSW index, a filter by user loses results."""

    def __init__(self, place: Place, embed: Embed) -> None:
        super().__init__(place, embed)
        self._stack = ExitStack()
        index = {"dims": DIMENSIONS, "embed": lambda texts: [embed(t).tolist() for t in texts]}
        if place.url:
            index |= {"fields": ["content"], "ann_index_config": {"kind": "flat"}}
            opening = PostgresStore.from_conn_string(place.url, index=index)
            self._store = self._stack.enter_context(opening)
            # In its favour: its exact search is slower under the generic plan that it would get.
            self._store.conn.execute("SET plan_cache_mode = force_custom_plan")
        else:
            connection = _connect_with_extensions(place.folder / "store.db")
            self._stack.callback(connection.close)
            connection.execute("PRAGMA journal_mode = WAL")  # as ours; its default is slower
            self._store = SqliteStore(connection, index=index | {"text_fields": ["content"]})
        self._store.setup()

    def close(self) -> None:
        self._stack.close()

    def store_all(self, user: str, batch: list[Said]) -> None:
        self._store.batch([PutOp((user,), uuid.uuid4().hex, said) for said in batch])

    def recall(self, user: str, query: str) -> list[object]:
        return self._store.search((user,), query=query, limit=10)

    @contextmanager
    def appends(self, user: str, work: Workload) -> Iterator[Trial]:
        texts, keys = work.new_texts(), []

        def sample() -> float:
            keys.append(uuid.uuid4().hex)
            said = {"role": "user", "content": next(texts)}
            return timed(self._store.put, (user,), keys[-1], said)

        try:
            yield Trial(sample)
        finally:
            self._store.batch([PutOp((user,), key, None) for key in keys])


class AgentsSession(Peer):
    """One session for each user. It has no search."""

    def __init__(self, place: Place, embed: Embed) -> None:
        super().__init__(place, embed)
        self._runner, self._path = asyncio.Runner(), place.folder / "sessions.db"
        # Holds a connection, or closing each other session would checkpoint the file.
        self._idle = SQLiteSession("idle", self._path)
        self._runner.run(self._idle.get_items())

    def close(self) -> None:
        self._idle.close()
        self._runner.close()

    def store_all(self, user: str, batch: list[Said]) -> None:
        session = SQLiteSession(user, self._path)
        self._runner.run(session.add_items(batch))
        session.close()

    @contextmanager
    def appends(self, user: str, work: Workload) -> Iterator[Trial]:
        session, texts, count = SQLiteSession(user, self._path), work.new_texts(), 0

        async def append(text: str) -> float:  # timed inside, so that starting the loop is not
            nonlocal count
            count, start = count + 1, time.perf_counter()
            await session.add_items([{"role": "user", "content": text}])
            return time.perf_counter() - start

        try:
            yield Trial(lambda: self._runner.run(append(next(texts))))
        finally:
            for _ in range(count):
                self._runner.run(session.pop_item())
            session.close()


@contextmanager
def _without_syncs(store: Any) -> Iterator[None]:
    """For loading only. Local Qdrant commits each row of a batch by itself."""
    connection = store.client._client.collections[store.collection_name].storage.storage
    [(journal,)] = connection.execute("PRAGMA journal_mode")
    [(synchronous,)] = connection.execute("PRAGMA synchronous")
    connection.executescript("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF")
    yield
    connection.executescript(f"PRAGMA journal_mode = {journal}; PRAGMA synchronous = {synchronous}")


def _connect_with_extensions(path: Path) -> Any:
    module = sqlite3
    if not hasattr(sqlite3.Connection, "enable_load_extension"):
        import pysqlite3 as module

    class Connection(module.Connection):
        """`Place.durability` finds connections through `gc`, which pysqlite3's own are not in."""

    return Connection(str(path), check_same_thread=False, isolation_level=None)
