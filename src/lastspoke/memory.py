"""The handle that everything else comes from."""

import copy
import os
from collections.abc import Callable, Mapping
from typing import Any, Self

from lastspoke.conversation import Conversation, conversation_id
from lastspoke.engine.engine import Engine
from lastspoke.engine.pending import prepare_all
from lastspoke.engine.scope import DEFAULT_BUDGET, Opening, Scope, check_system
from lastspoke.errors import InvalidInput
from lastspoke.formats.read import MessageLike
from lastspoke.limits import (
    Limits,
    check_count,
    check_id,
    check_json,
    check_optional_count,
    check_seconds,
    check_size,
    check_type,
)
from lastspoke.messages import codec
from lastspoke.operation import Operation, run
from lastspoke.recall.embedder import DEFAULT_EMBEDDER, default_embedder
from lastspoke.store import owners
from lastspoke.store.address import open_dialect
from lastspoke.store.database import Database
from lastspoke.store.owners import UserKey
from lastspoke.user import User

DEFAULT_URL = "lastspoke.db"
DEFAULT_CACHE_BYTES = 256 * 1024 * 1024


class Memory:
    """Connections, models and settings. Make one per process; threads may share it.

    Nothing is opened until first use. `url` is the path of a SQLite file or a postgresql:// URL.
    `embedder=None` recalls by keyword alone. `count_tokens` replaces the built-in estimate. With
    `background=False`, derived work runs only in `flush`. With `migrate=False`, an outdated schema
    is an error. `schema` and `pool_size` are for PostgreSQL; `timeout` bounds each wait for the
    database. `cache_bytes` bounds the search indexes held in memory.
    """

    def __init__(
        self,
        url: str | os.PathLike[str] = DEFAULT_URL,
        *,
        namespace: str = "default",
        embedder: str | None = DEFAULT_EMBEDDER,
        count_tokens: Callable[[str], int] | None = None,
        background: bool = True,
        migrate: bool = True,
        schema: str | None = None,
        pool_size: int | None = None,
        timeout: float | None = None,
        limits: Limits | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
    ) -> None:
        limits = Limits() if limits is None else check_type(limits, Limits, "limits")
        if embedder not in (DEFAULT_EMBEDDER, None):
            raise InvalidInput(f"embedder must be {DEFAULT_EMBEDDER!r}, or None for keywords only.")
        if count_tokens is not None and not callable(count_tokens):
            raise InvalidInput("count_tokens must be a function from text to a number of tokens.")
        check_type(migrate, bool, "migrate")
        self._namespace = check_id(namespace, "A namespace", limits)
        self._owns_engine = True
        dialect = open_dialect(
            url, schema=schema, pool_size=pool_size, timeout=timeout, create=migrate
        )
        self._engine = Engine(
            Database(dialect, migrate=migrate),
            default_embedder if embedder else None,
            count_tokens,
            limits,
            background=check_type(background, bool, "background"),
            cache_bytes=check_count(cache_bytes, "cache_bytes"),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def conversation(
        self,
        id: str | None = None,
        *,
        user: str,
        system: str | Callable[[], str] | None = None,
        examples: MessageLike | None = None,
        history: MessageLike | None = None,
        budget: int = DEFAULT_BUDGET,
        learn: bool = True,
        metadata: Mapping[str, Any] | None = None,
    ) -> Conversation:
        """A handle on one of the user's conversations; with no `id`, on a new one.

        The first write creates it and freezes the other arguments, and the user's briefing.
        `examples` show the model how to behave and `history` is talk to continue from; neither is
        learned from. `learn=False` keeps what this handle writes out of briefings and recall.
        """
        limits = self._engine.limits
        metadata = check_json({} if metadata is None else metadata, "metadata", limits)
        check_size(codec.pack(check_type(metadata, dict, "metadata")), "metadata", limits)
        shown, inherited = (
            prepare_all(() if given is None else given, limits, learn=False)
            for given in (examples, history)
        )
        system = "" if system is None else system
        opening = Opening(
            system=system if callable(system) else check_system(system, "system", limits),
            examples=[each.message for each in shown],
            history=inherited,
            budget=check_count(budget, "budget", least=1),
            learn=check_type(learn, bool, "learn"),
            metadata=metadata,
        )
        return Conversation(
            Scope(self._engine, self._key(user), conversation_id(id, limits), opening)
        )

    def user(self, id: str) -> User:
        return User(self._engine, self._key(id))

    def users(self, *, limit: int | None = None, after: str | None = None) -> list[User]:
        """In order of id. For the next page, pass the last one's id as `after`."""
        limit = check_optional_count(limit, "limit")
        after = "" if after is None else check_id(after, "after", self._engine.limits)
        with self._engine.database.read() as tx:
            ids = owners.list_users(tx, self._namespace, after, limit)
        return [User(self._engine, UserKey(self._namespace, id)) for id in ids]

    def namespace(self, name: str) -> "Memory":
        """Another namespace on the same connections. Closing it leaves them open."""
        other = copy.copy(self)
        other._namespace = check_id(name, "A namespace", self._engine.limits)
        other._owns_engine = False
        return other

    def flush(self, timeout: float | None = None) -> bool:
        """Runs the derived work that is due. Raises if some fails; False if time ran out."""
        return run(self._flush(timeout))

    def close(self, timeout: float | None = 30) -> None:
        """Finishes background work for up to `timeout` seconds. What is left stays queued."""
        run(self._close(timeout))

    def _key(self, user: str) -> UserKey:
        return UserKey(self._namespace, check_id(user, "A user id", self._engine.limits))

    def _flush(self, timeout: float | None) -> Operation[bool]:
        return self._engine.worker.flush(_optional_seconds(timeout))

    def _close(self, timeout: float | None) -> Operation[None]:
        if self._owns_engine:
            yield from self._engine.close(_optional_seconds(timeout))


def _optional_seconds(timeout: float | None) -> float | None:
    return None if timeout is None else check_seconds(timeout, "timeout")
