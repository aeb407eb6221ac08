"""A turn: one input and all that answers it, run by one holder at a time."""

import threading
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Self

from lastspoke.context.context import Context
from lastspoke.context.rounds import unanswered_calls
from lastspoke.engine import prompting, writing
from lastspoke.engine.entering import Attempt, Entered, enter
from lastspoke.engine.leases import Lease, wait_for_lease
from lastspoke.engine.pending import Pending, prepare_all
from lastspoke.engine.scope import Scope
from lastspoke.errors import Conflict, InvalidInput, TurnLost
from lastspoke.formats.read import MessageLike
from lastspoke.messages.message import Message
from lastspoke.messages.parts import ToolCall
from lastspoke.operation import Operation, run
from lastspoke.store import conversations, turns
from lastspoke.store.conversations import Row
from lastspoke.store.dialect import Transaction
from lastspoke.store.turns import TurnRow


class Turn:
    """Made by `Conversation.turn`, and used in a `with` block.

    Entering stores the input and takes the conversation's lease. `reply` finishes the turn. Any
    other way out keeps what was written and frees the lease, and the same key resumes it.
    """

    def __init__(self, scope: Scope, attempt: Attempt) -> None:
        self._scope, self._engine, self._attempt = scope, scope.engine, attempt
        self._lock = threading.Lock()  # leaving waits for a write in flight on another thread
        self._used = False
        self._entered: Entered | None = None
        self._lease: Lease | None = None
        self._answer_seq: int | None = None
        self._written: dict[int, Message] = {}  # by seq

    @property
    def finished(self) -> bool:
        """True after `reply`, and on entering if this key has been answered already."""
        return self._answer_seq is not None

    @property
    def answer(self) -> Message | None:
        """The reply. None until there is one, and if it was retracted before this entry."""
        return self._written.get(self._answer_seq or 0)

    @property
    def resumed(self) -> bool:
        """Whether an earlier holder began this turn and did not finish it."""
        return bool(self._entered and self._entered.resumed)

    @property
    def pending_calls(self) -> list[ToolCall]:
        """The turn's tool calls that have no result yet."""
        return unanswered_calls(list(self._written.values()))

    def __enter__(self) -> Self:
        run(self._enter())
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._leave()

    def context(
        self,
        *,
        query: str | None = None,
        extra: MessageLike = (),
        tools: Iterable[object] | None = None,
        budget: int | None = None,
    ) -> Context:
        """What to send to the model now. For a finished turn, what led to its answer.

        Recall runs once and is pinned, so that later calls and other instances show the same.
        """
        options = prompting.Options.read(self._engine.limits, query, extra, tools, budget)
        key, number = self._entry().conversation, self._row().number
        draft, pins = prompting.draft_for_turn(self._scope, key, number, options)
        with self._lock:
            if self._lease and pins is not None:
                with self._engine.database.write() as tx:
                    turns.pin(tx, self._hold(tx)[0], number, pins)
        return Context(draft, self._engine.limits)

    def add(self, *messages: MessageLike) -> list[Message]:
        """Stores tool calls, their results, or words said on the way. Text is the assistant's."""
        return self._write(self._prepare(messages), finish=False)

    def reply(self, message: MessageLike) -> Message:
        """Stores the answer, finishes the turn and frees the conversation."""
        batch = self._prepare(message)
        if not batch or any(each.message.role != "assistant" for each in batch):
            raise InvalidInput("A reply must be the assistant's message. Use add() for others.")
        if sum(each.message.raw is None for each in batch) > 1:  # a provider's items have `raw`
            raise InvalidInput("A reply is one message. Join a stream's chunks, or add() the rest.")
        if any(each.message.tool_calls for each in batch):
            raise InvalidInput(
                "A reply cannot hold tool calls. add() this message and the results, then reply()."
            )
        return self._write(batch, finish=True)[-1]

    def _enter(self) -> Operation[None]:
        if self._used:
            raise InvalidInput("A turn is entered once. To resume it, call turn() with its key.")
        self._used = True
        return self._take()

    def _take(self) -> Operation[None]:
        attempt = partial(self._scope.write, partial(enter, self._attempt))
        entered = yield from wait_for_lease(attempt, self._attempt.wait)
        self._entered, self._lease = entered, entered.lease
        self._answer_seq = entered.turn.answer_seq
        if entered.lease:
            self._engine.leases.keep(entered.lease)
        self._note(entered.written)

    def _leave(self) -> None:
        with self._lock:
            lease, self._lease = self._lease, None
        if lease:
            self._engine.leases.release(lease)

    def _prepare(self, given: object) -> list[Pending]:
        return prepare_all(given, self._engine, role="assistant", learn=self._attempt.learn)

    def _write(self, batch: Sequence[Pending], *, finish: bool) -> list[Message]:
        number = self._row().number
        with self._lock:
            with self._engine.database.write() as tx:
                row, lease = self._hold(tx)
                stored = writing.append(tx, row, batch, learn=self._attempt.learn, in_turn=True)
                if finish:
                    if stored[-1].seq < self._row().first_seq:
                        raise Conflict("The reply has the id of an earlier message. Use a new id.")
                    turns.finish(tx, row, number, stored[-1].seq)
                    conversations.release_lease(tx, row.key, lease.token)
            self._note(stored)
            if finish:
                self._engine.leases.drop(lease)
                self._lease, self._answer_seq = None, stored[-1].seq
        return stored

    def _hold(self, tx: Transaction) -> tuple[Row, Lease]:
        """The fence: every write of a turn checks its lease inside its own transaction."""
        if self.finished:
            raise TurnLost("This turn is finished. Check turn.finished, and read turn.answer.")
        row = self._scope.lock(tx)
        if not (row and self._lease and row.holder == self._lease.token):
            raise TurnLost(
                "This turn no longer holds its conversation: it was left or preempted, or its "
                "lease ran out. Nothing was written. Enter it again with its key to resume it."
            )
        return row, self._lease

    def _row(self) -> TurnRow:
        return self._entry().turn

    def _entry(self) -> Entered:
        if self._entered is None:
            raise InvalidInput("Enter the turn first: `with chat.turn(...) as turn:`.")
        return self._entered

    def _note(self, stored: Sequence[Message]) -> None:
        self._written = self._written | {message.seq: message for message in stored}
        self._engine.worker.wake()
