"""Conversations: creating, listing, forking, handing off, ending and forgetting."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import Field

from lastspoke.aio.bridge import drive, in_thread
from lastspoke.aio.conversation import AsyncConversation
from lastspoke.context.front import Carry
from lastspoke.engine import browsing
from lastspoke.engine.creating import create
from lastspoke.engine.info import read_info
from lastspoke.engine.scope import DEFAULT_BUDGET
from lastspoke.errors import Conflict, NotFound
from lastspoke.server.arguments import (
    LARGEST,
    After,
    Id,
    Limit,
    MessageLike,
    TheCaller,
    TheChat,
    TheUser,
    Wait,
    require,
    router,
)
from lastspoke.server.receipts import TheOnce
from lastspoke.server.rest.state import first_state
from lastspoke.server.views import Page, page_after, view_of
from lastspoke.server.wire import Body

routes = router("/v1/users/{user_id}/conversations", "conversations")


@dataclass(frozen=True)
class Conversation:
    """`retain` is in seconds: false is for ever, and null follows the namespace."""

    id: str
    user_id: str
    title: str
    created_at: datetime
    updated_at: datetime
    ended_at: datetime | None
    message_count: int
    system: str | None
    agent: str | None
    budget: int
    learn: bool
    metadata: dict[str, Any]
    forked_from: str | None
    notebooks: list[str]
    retain: float | Literal[False] | None
    summary: str | None


class NewConversation(Body):
    id: str | None = None
    system: str | None = None
    examples: list[MessageLike] | None = None
    """They show the model how to behave, and are in no transcript."""
    history: list[MessageLike] | None = None
    """Talk to continue from. It is not learned from."""
    state: dict[str, Any] | None = None
    agent: str | None = None
    budget: int = Field(default=DEFAULT_BUDGET, ge=1, le=LARGEST)
    notebooks: list[str] = Field(default_factory=list)
    learn: bool = True
    retain: Annotated[float, Field(ge=1, le=1e10)] | Literal[False] | None = None
    """Seconds after its last write at which it is forgotten, or false for never."""
    metadata: dict[str, Any] | None = None


class Fork(Body):
    id: str | None = None
    at: str | None = None
    """The id of the last message to take. By default the end, less any unfinished turn."""


class Handoff(Body):
    agent: str
    system: str
    carry: Carry = "messages"
    examples: list[MessageLike] | None = None
    wait: Wait = 30


class Refresh(Body):
    system: str | None = None
    wait: Wait = 30


class End(Body):
    wait: Wait = 30


@routes.get("")
async def list_conversations(
    user: TheUser, limit: Limit = 100, after: After = None
) -> Page[Conversation]:
    """Newest first."""
    chats = await user.conversations(limit=limit + 1, after=after, newest_first=True)
    return page_after(await in_thread(_described, chats), limit, lambda each: each.id)


@routes.post("", status_code=201)
async def create_conversation(
    caller: TheCaller, user_id: Id, once: TheOnce, body: NewConversation | None = None
) -> Conversation:
    """Freezes these settings and the user's briefing. Any other write creates one too."""
    body = body or NewConversation()
    id = once.id if body.id is None else body.id
    plain = ("system", "examples", "history", "agent", "budget", "notebooks", "learn", "metadata")
    opened = caller.memory.conversation(
        id,
        user=user_id,
        state=first_state(caller, user_id, body.state),
        retain=timedelta(seconds=body.retain) if body.retain else body.retain,  # type: ignore[arg-type]
        **{name: getattr(body, name) for name in plain},
    )
    chat = caller.service.with_agent(AsyncConversation(opened))
    if not (once.done or await drive(create(chat.blocking._scope)) or id == once.id):
        raise Conflict(f"Conversation {id!r} exists already.")
    return await get_conversation(chat)


@routes.get("/{conversation_id}")
async def get_conversation(chat: TheChat) -> Conversation:
    found = await in_thread(_described, [chat])
    if not found:
        chat.blocking._scope.require(None)
    return found[0]


@routes.delete("/{conversation_id}", status_code=204)
async def forget_conversation(chat: TheChat, once: TheOnce) -> None:
    """Erases it, its copies in forks, and all that was derived from it."""
    if not (once.done or await chat.forget()):
        raise NotFound(f"User {chat.user_id!r} has no conversation {chat.id!r}.")


@routes.post("/{conversation_id}/fork", status_code=201)
async def fork(
    caller: TheCaller, chat: TheChat, once: TheOnce, body: Fork | None = None
) -> Conversation:
    """A new conversation with the log and the state up to a message."""
    body = body or Fork()
    copy = caller.conversation(chat.user_id, once.id if body.id is None else body.id)
    try:
        if not once.done:
            await chat.fork(copy.id, at=body.at)
    except Conflict:
        if copy.id != once.id:
            raise
    return await get_conversation(copy)


@routes.post("/{conversation_id}/handoff")
async def handoff(chat: TheChat, body: Handoff, once: TheOnce) -> Conversation:
    """Gives it to another agent, with its own prompt."""
    if not once.done:
        await require(chat)
        await chat.handoff(
            body.agent, system=body.system, carry=body.carry, examples=body.examples, wait=body.wait
        )
    return await get_conversation(chat)


@routes.post("/{conversation_id}/refresh")
async def refresh(chat: TheChat, once: TheOnce, body: Refresh | None = None) -> Conversation:
    """Renews the briefing, and with `system` the prompt."""
    body = body or Refresh()
    if not once.done:
        await require(chat)
        await chat.refresh(system=body.system, wait=body.wait)
    return await get_conversation(chat)


@routes.post("/{conversation_id}/end")
async def end(chat: TheChat, once: TheOnce, body: End | None = None) -> Conversation:
    """Marks it ended, which starts learning. Writing reopens it."""
    if not once.done:
        await chat.end(wait=(body or End()).wait)
    return await get_conversation(chat)


def _described(chats: Iterable[AsyncConversation]) -> list[Conversation]:
    """Those that exist."""
    described = []
    for scope in (each.blocking._scope for each in chats):
        with scope.engine.database.read() as tx:
            if row := scope.find(tx):
                info = read_info(tx, row, scope.user.name)
                retain = info.retain.total_seconds() if info.retain else info.retain
                title = browsing.title(tx, row)
                described.append(view_of(info, Conversation, title=title, retain=retain))
    return described
