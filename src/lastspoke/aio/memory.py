"""`Memory` and `User`, awaited."""

import os
from collections.abc import Awaitable, Callable, Mapping
from copy import copy
from typing import Any, Self, cast

from lastspoke.aio.bridge import drive, in_thread
from lastspoke.aio.conversation import AsyncConversation
from lastspoke.engine.scope import DEFAULT_BUDGET
from lastspoke.formats.read import MessageLike
from lastspoke.limits import Limits
from lastspoke.memory import DEFAULT_CACHE_BYTES, DEFAULT_URL, Memory
from lastspoke.recall.embedder import DEFAULT_EMBEDDER
from lastspoke.recall.hit import Hit
from lastspoke.user import User


class AsyncUser:
    """See `User`."""

    def __init__(self, user: User) -> None:
        self._user = user

    def __repr__(self) -> str:
        return f"<AsyncUser {self.id!r}>"

    @property
    def id(self) -> str:
        return self._user.id

    async def conversations(
        self, *, limit: int | None = None, after: str | None = None, newest_first: bool = False
    ) -> list[AsyncConversation]:
        chats = await in_thread(
            self._user.conversations, limit=limit, after=after, newest_first=newest_first
        )
        return list(map(AsyncConversation, chats))

    async def briefing(self) -> str:
        return await in_thread(self._user.briefing)

    async def recall(self, query: str, *, limit: int = 10) -> list[Hit]:
        return await in_thread(self._user.recall, query, limit=limit)


class AsyncMemory:
    """See `Memory`. What does I/O is awaited, and `system` may be a coroutine function."""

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
        self._memory = Memory(
            url,
            namespace=namespace,
            embedder=embedder,
            count_tokens=count_tokens,
            background=background,
            migrate=migrate,
            schema=schema,
            pool_size=pool_size,
            timeout=timeout,
            limits=limits,
            cache_bytes=cache_bytes,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    def conversation(
        self,
        id: str | None = None,
        *,
        user: str,
        system: str | Callable[[], str | Awaitable[str]] | None = None,
        examples: MessageLike | None = None,
        history: MessageLike | None = None,
        budget: int = DEFAULT_BUDGET,
        learn: bool = True,
        metadata: Mapping[str, Any] | None = None,
    ) -> AsyncConversation:
        chat = self._memory.conversation(
            id,
            user=user,
            system=cast("str | Callable[[], str] | None", system),  # `drive` does the awaiting
            examples=examples,
            history=history,
            budget=budget,
            learn=learn,
            metadata=metadata,
        )
        return AsyncConversation(chat)

    def user(self, id: str) -> AsyncUser:
        return AsyncUser(self._memory.user(id))

    async def users(self, *, limit: int | None = None, after: str | None = None) -> list[AsyncUser]:
        return list(map(AsyncUser, await in_thread(self._memory.users, limit=limit, after=after)))

    def namespace(self, name: str) -> "AsyncMemory":
        other = copy(self)
        other._memory = self._memory.namespace(name)
        return other

    async def flush(self, timeout: float | None = None) -> bool:
        return await drive(self._memory._flush(timeout))

    async def close(self, timeout: float | None = 30) -> None:
        await drive(self._memory._close(timeout))
