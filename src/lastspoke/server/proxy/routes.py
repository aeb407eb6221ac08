"""Chat Completions, with memory."""

import time
import uuid
from contextlib import AsyncExitStack, suppress
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import Response

from lastspoke.aio.bridge import in_thread
from lastspoke.aio.turn import AsyncTurn
from lastspoke.context.context import Context
from lastspoke.engine import browsing, fronting, writing
from lastspoke.engine.entering import Attempt
from lastspoke.engine.leases import busy
from lastspoke.engine.options import Options
from lastspoke.engine.scope import check_system
from lastspoke.errors import BudgetTooSmall
from lastspoke.limits import check_id, check_json
from lastspoke.messages.parts import Json
from lastspoke.server.access import Caller
from lastspoke.server.arguments import (
    Cleanup,
    MessageLike,
    TheCaller,
    UserHeader,
    Utf8,
    header,
    router,
)
from lastspoke.server.errors import Refusal
from lastspoke.server.proxy.placing import Placed, Placer
from lastspoke.server.proxy.relaying import Relay, as_it_came, replayed
from lastspoke.server.proxy.sent import Sent
from lastspoke.server.proxy.upstream import Upstream
from lastspoke.server.receipts import TheOnce
from lastspoke.server.wire import EVENT_STREAM, to_json
from lastspoke.store.conversations import Row
from lastspoke.store.dialect import Transaction
from lastspoke.turn import Turn

routes = router("/v1", "proxy")

CONVERSATION_HEADER = "X-Lastspoke-Conversation"
_WAIT, _LEASE = 30, 15
_ROOM_FOR_MEMORY = 4000
_NOT_THE_CLIENTS = ("examples", "summary", "handoff")

ConversationHeader = Annotated[
    str | None, header(CONVERSATION_HEADER, "With it, only new messages need be sent."), Utf8
]


class ChatCompletionRequest(BaseModel):
    """OpenAI's. Every field is passed on, and only `messages` is changed."""

    model_config = ConfigDict(strict=True, extra="allow")

    messages: list[MessageLike] = Field(min_length=1)
    user: str | None = None
    stream: bool | None = None
    tools: list[dict[str, Any]] | None = None


class _Moved(Exception):
    """The log has grown since the request was placed in it."""


@routes.post(
    "/chat/completions", responses={200: {"content": {"application/json": {}, EVENT_STREAM: {}}}}
)
async def create_chat_completion(
    request: Request,
    caller: TheCaller,
    body: ChatCompletionRequest,
    once: TheOnce,
    cleanup: Cleanup,
    user: UserHeader = None,
    named: ConversationHeader = None,
) -> Response:
    """Stores what is new, adds the user's memory, and asks the upstream."""
    engine, key = caller.service.engine, caller.memory._key(caller.user_id(user or body.user))
    given: Json = check_json(await request.json(), "The request", engine.limits)
    sent = await in_thread(Sent, body.messages, engine)
    check_system(sent.system, "The system message", engine.limits)
    if named is not None:
        check_id(named, "A conversation id", engine.limits)
    upstream, reply_id = _upstream(caller), f"{once.id or uuid.uuid4().hex}-reply"
    placer = Placer(caller.memory, key.name, named, sent.dialogue)

    deadline = time.monotonic() + _WAIT
    while True:
        if once.id and (row := await in_thread(browsing.holding, engine, key, reply_id)):
            scope = caller.conversation(key.name, row.id).blocking._scope
            for reply in await in_thread(browsing.by_id, scope, [reply_id]):
                return _in(row.id, replayed(reply, given.get("model"), stream=bool(body.stream)))
        placed = await in_thread(placer.place)
        with suppress(_Moved):
            turn = await _enter(placed, sent, named, cleanup)
            break
        if time.monotonic() > deadline:
            raise busy(placed.chat.id, _WAIT)

    own_history = placed.whole or named is None
    given["messages"] = await in_thread(_messages, turn.blocking, sent, body.tools, own_history)
    relay = Relay(turn, reply_id)
    cleanup.push_async_callback(relay.keep_what_was_sent)
    response = await cleanup.enter_async_context(upstream.open("chat/completions", given))
    return _in(placed.chat.id, await relay.respond(response))


@routes.get("/models", responses={200: {"content": {"application/json": {}}}})
async def list_models(caller: TheCaller) -> Response:
    """The upstream's."""
    async with _upstream(caller).open("models") as response:
        return await as_it_came(response)


def _upstream(caller: Caller) -> Upstream:
    if caller.service.upstream is None:
        raise Refusal(503, "no_model", "This server has no upstream. Start it with --upstream URL.")
    return caller.service.upstream


async def _enter(
    placed: Placed, sent: Sent, named: str | None, cleanup: AsyncExitStack
) -> AsyncTurn:
    """The last new user message begins a turn. With none, an unfinished turn goes on."""
    asked = [at for at, each in enumerate(placed.new) if each.message.role == "user"]
    resuming = placed.resumable and not asked
    at = asked[-1] if asked else 0 if resuming else len(placed.new)
    end = at + 1 if asked else at

    def first(tx: Transaction, row: Row) -> None:
        if row.last_seq != placed.last_seq:
            raise _Moved
        if sent.system or named is None:
            fronting.set_system(tx, row, sent.system)
        writing.append(tx, row, placed.new[:at], learn=True)

    input = None if resuming else placed.new[at:end]
    attempt = Attempt(input, None, _WAIT, _LEASE, preempt=False, first=first)
    scope = placed.chat.with_defaults(system=sent.system)._scope
    turn = await cleanup.enter_async_context(AsyncTurn(Turn(scope, attempt)))
    if turn.finished:
        raise _Moved
    if placed.new[end:]:
        await in_thread(turn.blocking._held.append, placed.new[end:])
    return turn


def _messages(turn: Turn, sent: Sent, tools: list[Json] | None, own_history: bool) -> list[Json]:
    """A client that keeps its own history is never cut short, nor refused for its size."""
    limits = turn._engine.limits
    ample = 2 * (sent.tokens + turn._engine.count(to_json(tools))) + _ROOM_FOR_MEMORY

    def context(budget: int | None, extra: list[str], tools: list[Json] | None) -> Context:
        options = Options.read(limits, None, extra, tools, budget, None, "input")
        return Context(turn._held.draft(options._replace(as_branch=True)), limits)

    if own_history:
        memory = context(ample, [], None)
        if not any(piece.layer in _NOT_THE_CLIENTS for piece in memory._draft.pieces):
            return sent.with_memory(memory)
    with suppress(BudgetTooSmall):
        return sent.rendered(context(None, sent.asides, tools))
    return sent.rendered(context(ample, sent.asides, tools))


def _in(conversation: str, response: Response) -> Response:
    response.headers[CONVERSATION_HEADER] = quote(conversation, safe="")
    return response
