"""The interface that every language model has."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator

from lastspoke.context.context import Context
from lastspoke.context.dialogue import dialogue_piece
from lastspoke.context.draft import Budget, Draft
from lastspoke.context.piece import message_piece
from lastspoke.formats.read import MessageLike, read_messages
from lastspoke.limits import Limits, check_count, check_seconds
from lastspoke.messages.completion import Completion
from lastspoke.messages.parts import Json
from lastspoke.messages.tokens import estimate_tokens

DEFAULT_WINDOW = 8000
DEFAULT_TIMEOUT = 120.0
DEFAULT_CONCURRENCY = 4
_SMALLEST_WINDOW = 1000
_LONGEST_TIMEOUT = 86_400
_NO_BUDGET = 2**62


class Model(ABC):
    """A language model. A subclass needs only `complete`; the rest fall back on it.

    Tools travel in the context. `schema` is a JSON Schema that the reply should follow. A request
    that fails raises `ModelError`; a reply that was refused or cut off says so in its `stop`.
    """

    window: int = DEFAULT_WINDOW
    """The tokens that it can read and write in one call. Longer talk is learned in pieces."""
    timeout: float = DEFAULT_TIMEOUT
    """The seconds that one call may take, retries included."""
    concurrency: int = DEFAULT_CONCURRENCY
    """How many background jobs one memory runs on it at once."""

    def __init__(
        self,
        *,
        window: int | None = None,
        timeout: float | None = None,
        concurrency: int | None = None,
    ) -> None:
        if window is not None:
            self.window = check_count(window, "window", least=_SMALLEST_WINDOW)
        if timeout is not None:
            self.timeout = check_seconds(timeout, "timeout", least=0.01, most=_LONGEST_TIMEOUT)
        if concurrency is not None:
            self.concurrency = check_count(concurrency, "concurrency", least=1)

    @abstractmethod
    def complete(self, context: Context, *, schema: Json | None = None) -> Completion: ...

    async def acomplete(self, context: Context, *, schema: Json | None = None) -> Completion:
        return await asyncio.to_thread(self.complete, context, schema=schema)

    def stream(self, context: Context, *, schema: Json | None = None) -> Iterator[str | Completion]:
        """The reply's text as it comes, and last the whole `Completion`."""
        completion = self.complete(context, schema=schema)
        if completion.text:
            yield completion.text
        yield completion

    async def astream(
        self, context: Context, *, schema: Json | None = None
    ) -> AsyncIterator[str | Completion]:
        completion = await self.acomplete(context, schema=schema)
        if completion.text:
            yield completion.text
        yield completion


def as_context(given: Context | MessageLike) -> Context:
    """Messages that belong to no conversation, as a context. Plain text is the user's."""
    if isinstance(given, Context):
        return given
    limits, count = Limits(), estimate_tokens
    messages = read_messages(given, limits, role="user")
    pieces = [
        message_piece("system", message, count, "the system prompt")
        if at == 0 and message.role == "system"
        else dialogue_piece("added", message, _NO_BUDGET, count)
        for at, message in enumerate(messages)
    ]
    return Context(Draft(pieces, [], True, Budget(_NO_BUDGET, count)), limits)
