"""`Conversation`, awaited."""

from collections.abc import Iterable
from typing import Any

from lastspoke.aio.bridge import drive, in_thread
from lastspoke.aio.turn import AsyncTurn
from lastspoke.context.context import Context
from lastspoke.conversation import Conversation, ConversationInfo
from lastspoke.formats.read import MessageLike
from lastspoke.learning.learnings import ReflectionRecord
from lastspoke.messages.message import Message


class AsyncConversation:
    """See `Conversation`."""

    def __init__(self, chat: Conversation) -> None:
        self._chat = chat

    def __repr__(self) -> str:
        return f"<AsyncConversation {self.id!r} of user {self.user_id!r}>"

    @property
    def id(self) -> str:
        return self._chat.id

    @property
    def user_id(self) -> str:
        return self._chat.user_id

    async def exists(self) -> bool:
        return await in_thread(self._chat.exists)

    async def info(self) -> ConversationInfo:
        return await in_thread(self._chat.info)

    async def append(self, *messages: MessageLike) -> list[Message]:
        return await drive(self._chat._append(messages))

    async def amend(
        self, id: str, *, text: str | None = None, interrupted: bool | None = None
    ) -> Message:
        return await in_thread(self._chat.amend, id, text=text, interrupted=interrupted)

    async def retract(self, id: str) -> None:
        await in_thread(self._chat.retract, id)

    async def messages(
        self, *, limit: int | None = None, before: int | None = None
    ) -> list[Message]:
        return await in_thread(self._chat.messages, limit=limit, before=before)

    async def transcript(
        self, *, limit: int | None = None, before: int | None = None
    ) -> list[Message]:
        return await in_thread(self._chat.transcript, limit=limit, before=before)

    async def context(
        self,
        input: MessageLike | None = None,
        *,
        query: str | None = None,
        extra: MessageLike = (),
        tools: Iterable[object] | None = None,
        budget: int | None = None,
    ) -> Context:
        return await drive(self._chat._context(input, query, extra, tools, budget))

    def turn(
        self,
        input: MessageLike | None,
        *,
        key: str | None = None,
        wait: float = 30.0,
        lease: float = 15.0,
        preempt: bool = False,
    ) -> AsyncTurn:
        return AsyncTurn(self._chat.turn(input, key=key, wait=wait, lease=lease, preempt=preempt))

    async def fork(self, id: str | None = None, *, at: str | None = None) -> "AsyncConversation":
        return AsyncConversation(await in_thread(self._chat.fork, id, at=at))

    async def end(self, *, wait: float = 30.0) -> None:
        await drive(self._chat._end(wait))

    async def summarize(self) -> str:
        return await drive(self._chat._summarize())

    async def reflect(
        self, *, prompt: str | None = None, schema: type | None = None, into: str | None = None
    ) -> Any:
        return await drive(self._chat._reflect(prompt, schema, into))

    async def reflections(self) -> list[ReflectionRecord]:
        return await in_thread(self._chat.reflections)

    async def forget(self) -> bool:
        return await in_thread(self._chat.forget)

    async def forget_message(self, id: str) -> bool:
        return await in_thread(self._chat.forget_message, id)
