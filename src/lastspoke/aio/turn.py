"""`Turn`, awaited."""

from collections.abc import Iterable
from typing import Self

from lastspoke.aio.bridge import drive, even_if_cancelled, in_thread
from lastspoke.context.context import Context
from lastspoke.formats.read import MessageLike
from lastspoke.messages.message import Message
from lastspoke.messages.parts import ToolCall
from lastspoke.turn import Turn


class AsyncTurn:
    """See `Turn`. Used in an `async with` block."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    @property
    def finished(self) -> bool:
        return self._turn.finished

    @property
    def answer(self) -> Message | None:
        return self._turn.answer

    @property
    def resumed(self) -> bool:
        return self._turn.resumed

    @property
    def pending_calls(self) -> list[ToolCall]:
        return self._turn.pending_calls

    async def __aenter__(self) -> Self:
        await drive(self._turn._enter(), on_abandon=self._turn._leave)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await even_if_cancelled(self._turn._leave)

    async def context(
        self,
        *,
        query: str | None = None,
        extra: MessageLike = (),
        tools: Iterable[object] | None = None,
        budget: int | None = None,
    ) -> Context:
        return await in_thread(
            self._turn.context, query=query, extra=extra, tools=tools, budget=budget
        )

    async def add(self, *messages: MessageLike) -> list[Message]:
        return await in_thread(self._turn.add, *messages)

    async def reply(self, message: MessageLike) -> Message:
        return await in_thread(self._turn.reply, message)
