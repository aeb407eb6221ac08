"""A conversation: one log of messages."""

import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Literal, TypeVar

from lastspoke.context.context import Context
from lastspoke.engine import forgetting, forking, prompting, writing
from lastspoke.engine.entering import Attempt
from lastspoke.engine.leases import busy, wait_for_lease
from lastspoke.engine.pending import prepare_all
from lastspoke.engine.scope import Scope
from lastspoke.errors import InvalidInput
from lastspoke.formats.read import MessageLike, read_messages
from lastspoke.learning import reflection, summary
from lastspoke.learning.learnings import ReflectionRecord
from lastspoke.learning.settings import Reflection
from lastspoke.learning.study import Study
from lastspoke.limits import Limits, check_id, check_optional_count, check_seconds, check_type
from lastspoke.messages.message import Message, visible_part
from lastspoke.operation import Operation, run
from lastspoke.store import conversations, log, reflections, summaries
from lastspoke.store.dialect import Transaction, from_micros
from lastspoke.turn import Turn

T = TypeVar("T")

_SHORTEST_LEASE, _LONGEST_LEASE = 0.05, 86_400


@dataclass(frozen=True)
class ConversationInfo:
    """What is stored about a conversation, beside its log."""

    id: str
    user_id: str
    created_at: datetime
    updated_at: datetime
    ended_at: datetime | None
    message_count: int
    system: str | None
    budget: int
    learn: bool
    metadata: dict[str, Any]
    forked_from: str | None
    notebooks: list[str]
    retain: timedelta | Literal[False] | None
    summary: str | None


class Conversation:
    """A handle, from `Memory.conversation`. It holds no stored data, and is cheap to make."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._engine, self._limits = scope, scope.engine, scope.engine.limits

    def __repr__(self) -> str:
        return f"<Conversation {self.id!r} of user {self.user_id!r}>"

    @property
    def id(self) -> str:
        return self._scope.id

    @property
    def user_id(self) -> str:
        return self._scope.user.name

    def exists(self) -> bool:
        """Whether anything has been written to it."""
        with self._engine.database.read() as tx:
            return self._scope.find(tx) is not None

    def info(self) -> ConversationInfo:
        with self._engine.database.read() as tx:
            row = self._scope.require(self._scope.find(tx))
            metadata, forked_from = conversations.read_details(tx, row)
            return ConversationInfo(
                id=self.id,
                user_id=self.user_id,
                created_at=from_micros(row.created_at),
                updated_at=from_micros(row.updated_at),
                ended_at=None if row.ended_at is None else from_micros(row.ended_at),
                message_count=log.count(tx, row),
                system=conversations.read_front(tx, row, row.last_front).system or None,
                budget=row.budget,
                learn=bool(row.learn),
                metadata=metadata,
                forked_from=forked_from,
                notebooks=row.notebooks,
                retain=None if row.retain is None else timedelta(microseconds=row.retain) or False,
                summary=next((each.text for each in summaries.newest(tx, row, 1)), None),
            )

    def append(self, *messages: MessageLike) -> list[Message]:
        """Stores the messages, all or none, and returns them as stored. Never waits for a turn."""
        return run(self._append(messages))

    def amend(
        self, id: str, *, text: str | None = None, interrupted: bool | None = None
    ) -> Message:
        """Corrects a message, such as a reply that was heard only in part."""
        check_id(id, "A message id", self._limits)
        if text is None and interrupted is None:
            raise InvalidInput("amend() needs text or interrupted.")
        if text is not None:
            text = self._engine.redact.text(check_type(text, str, "text"))
        if interrupted is not None:
            check_type(interrupted, bool, "interrupted")
        with self._scope.transaction() as tx:
            row = self._scope.require(self._scope.lock(tx))
            message = writing.amend(tx, row, id, text, interrupted, self._limits)
        self._engine.worker.wake()
        return message

    def retract(self, id: str) -> None:
        """Hides a message from reading, contexts and recall. To erase it, `forget_message`."""
        check_id(id, "A message id", self._limits)
        with self._scope.transaction() as tx:
            writing.retract(tx, self._scope.require(self._scope.lock(tx)), id)
        self._engine.worker.wake()

    def messages(self, *, limit: int | None = None, before: int | None = None) -> list[Message]:
        """The log, oldest first: all of it, or the newest `limit` with a seq below `before`."""
        return self._page(limit, before, visible_only=False)

    def transcript(self, *, limit: int | None = None, before: int | None = None) -> list[Message]:
        """Only what the user and the assistant visibly said, paged as `messages` is."""
        return [visible_part(each) for each in self._page(limit, before, visible_only=True)]

    def context(
        self,
        input: MessageLike | None = None,
        *,
        query: str | None = None,
        extra: MessageLike = (),
        tools: Iterable[object] | None = None,
        budget: int | None = None,
    ) -> Context:
        """What a model should see next. Writes nothing, not even `input`.

        Recall searches for `query`, by default the input; "" turns it off. `extra` is text for this
        reply only. `tools` are schemas, which count against the budget and go into the request.
        """
        return run(self._context(input, query, extra, tools, budget))

    def turn(
        self,
        input: MessageLike | None,
        *,
        key: str | None = None,
        wait: float = 30.0,
        lease: float = 15.0,
        preempt: bool = False,
    ) -> Turn:
        """A turn to enter with `with`. With `input=None` the agent speaks first.

        A repeated `key` finds its turn finished, or resumes it. Entering waits `wait` seconds for
        another holder, unless it may `preempt`. If this process dies, others wait `lease` seconds.
        """
        limits, learn = self._limits, self._scope.opening.learn
        attempt = Attempt(
            input=[]
            if input is None
            else prepare_all(input, self._engine, role="user", learn=learn),
            key=None if key is None else check_id(key, "A turn key", limits),
            wait=check_seconds(wait, "wait"),
            lease=check_seconds(lease, "lease", least=_SHORTEST_LEASE, most=_LONGEST_LEASE),
            preempt=check_type(preempt, bool, "preempt"),
            learn=learn,
        )
        return Turn(self._scope, attempt)

    def fork(self, id: str | None = None, *, at: str | None = None) -> "Conversation":
        """A new conversation with this log, up to and including the message whose id is `at`."""
        target = Scope(self._engine, self._scope.user, conversation_id(id, self._engine.limits))
        at = None if at is None else check_id(at, "at, a message id,", self._limits)
        forking.fork(self._scope, target, at)
        self._engine.worker.wake()
        return Conversation(target)

    def end(self, *, wait: float = 30.0) -> None:
        """Marks it ended, once no turn is running, which starts learning. Writing reopens it."""
        run(self._end(wait))

    def summarize(self) -> str:
        """Summarises it now. From the next turn, that stands in for all but the last exchange."""
        return run(self._summarize())

    def reflect(
        self, *, prompt: str | None = None, schema: type | None = None, into: str | None = None
    ) -> Any:
        """Reflects on all of it now, stores the result, and makes notes of its learnings.

        Gives `Learnings`, or an instance of `schema`, a pydantic class; None if nothing was said.
        `prompt` says what to look for. General learnings go `into` the notebook of that name.
        """
        return run(self._reflect(prompt, schema, into))

    def reflections(self) -> list[ReflectionRecord]:
        """The stored results, oldest first."""
        with self._engine.database.read() as tx:
            row = self._scope.find(tx)
            stored = reflections.of(tx, row.key) if row else []
        return [
            ReflectionRecord(r.result, from_micros(r.created_at), r.after_seq + 1, r.through_seq)
            for r in stored
        ]

    def forget(self) -> bool:
        """Erases it, its copies in forks and all derived from it. False if it was not there."""

        def erase(tx: Transaction, owner: int) -> bool:
            if row := self._scope.find(tx):
                forgetting.forget_conversation(tx, row)
            return row is not None

        return self._engine.forget(self._scope.user, erase)

    def forget_message(self, id: str) -> bool:
        """Erases a message, its copies and all derived from it. False if it was not there."""
        check_id(id, "A message id", self._limits)

        def erase(tx: Transaction, owner: int) -> bool:
            row = self._scope.find(tx)
            return row is not None and forgetting.forget_message(tx, row, id)

        return self._engine.forget(self._scope.user, erase)

    def _append(self, messages: object) -> Operation[list[Message]]:
        learn = self._scope.opening.learn
        if not (batch := prepare_all(messages, self._engine, learn=learn)):
            return []
        stored = yield from self._scope.write(
            lambda tx, row: writing.append(tx, row, batch, learn=learn)
        )
        self._engine.worker.wake()
        return stored

    def _context(
        self, input: object, query: object, extra: object, tools: object, budget: object
    ) -> Operation[Context]:
        given = [] if input is None else read_messages(input, self._limits, role="user")
        options = prompting.Options.read(self._limits, query, extra, tools, budget)
        draft = yield from prompting.draft_for_conversation(self._scope, given, options)
        return Context(draft, self._limits)

    def _end(self, wait: float) -> Operation[None]:
        def attempt() -> Operation[None]:
            with self._scope.transaction() as tx:
                row = self._scope.lock(tx)
                if row and row.holder:
                    raise busy(self.id, wait)
                if row and row.ended_at is None:
                    writing.end(tx, row)
            self._engine.worker.wake()
            yield from ()

        return wait_for_lease(attempt, check_seconds(wait, "wait"))

    def _summarize(self) -> Operation[str]:
        return self._study(summary.summarize)

    def _reflect(self, prompt: str | None, schema: type | None, into: str | None) -> Operation[Any]:
        Reflection(prompt=prompt, schema=schema)  # checks them
        into = None if into is None else check_id(into, "into, a notebook's name,", self._limits)

        def step(study: Study) -> Operation[Any]:
            saved = self._engine.learner.saved_reflection(study, schema)
            how = replace(saved, prompt=prompt or saved.prompt, into=into or saved.into)
            # Only the usual question stands in for the reflection that would come unasked.
            return reflection.reflect(study, how, advance=not (prompt or schema))

        return self._study(step)

    def _study(self, step: Callable[[Study], Operation[T]]) -> Operation[T]:
        learner = self._engine.learner
        self._engine.namespaces.save(self._scope.user.namespace)
        result = yield from learner.at_once(
            lambda tx: self._scope.require(self._scope.find(tx)), step
        )
        self._engine.worker.wake()
        return result

    def _page(self, limit: int | None, before: int | None, *, visible_only: bool) -> list[Message]:
        limit, before = check_optional_count(limit, "limit"), check_optional_count(before, "before")
        with self._engine.database.read() as tx:
            if (row := self._scope.find(tx)) is None:
                return []
            records = log.page(tx, row, before=before, limit=limit, visible_only=visible_only)
        return [record.message for record in records]


def conversation_id(id: object, limits: Limits) -> str:
    return uuid.uuid4().hex if id is None else check_id(id, "A conversation id", limits)
