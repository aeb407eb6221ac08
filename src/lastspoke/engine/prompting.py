"""Gathers what a context is made of, and lets a turn pin it."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from lastspoke.context.dialogue import InTurn, read_dialogue
from lastspoke.context.draft import Budget, Draft, drop_reasoning
from lastspoke.context.layout import Front, Layout
from lastspoke.context.piece import Piece
from lastspoke.context.quotes import quote
from lastspoke.engine.scope import Scope, read_briefing
from lastspoke.errors import InvalidInput
from lastspoke.formats.plain import plain
from lastspoke.formats.read import read_messages
from lastspoke.formats.tools import Tool, read_tools
from lastspoke.limits import Limits, check_optional_count, check_type
from lastspoke.messages import codec
from lastspoke.messages.message import Message, Place, Record, say, speech
from lastspoke.messages.parts import Json
from lastspoke.operation import Operation
from lastspoke.recall.hit import passage, why
from lastspoke.recall.query import Query
from lastspoke.store import conversations, log, owners
from lastspoke.store.conversations import Row
from lastspoke.store.dialect import Transaction
from lastspoke.store.turns import TurnRow

if TYPE_CHECKING:
    from lastspoke.recall.ranking import Signals

_MOST_RECALLED = 25


class Options(NamedTuple):
    query: str | None
    extra: list[str]
    tools: list[Tool]
    budget: int | None

    @classmethod
    def read(
        cls, limits: Limits, query: object, extra: object, tools: object, budget: object
    ) -> "Options":
        if tools is not None and (
            isinstance(tools, str | Mapping) or not isinstance(tools, Iterable)
        ):
            raise InvalidInput("tools must be a list of tool schemas.")
        schemas = [
            check_type(plain(tool, "A tool", limits), dict, "A tool") for tool in tools or ()
        ]
        return cls(
            query=None if query is None else check_type(query, str, "query"),
            extra=[message.text for message in read_messages(extra or (), limits, role="user")],
            tools=[tool for schema in schemas for tool in read_tools(schema)],
            budget=check_optional_count(budget, "budget", least=1),
        )


def draft_for_conversation(
    scope: Scope, given: Sequence[Message], options: Options
) -> Operation[Draft]:
    with scope.engine.database.read() as tx:
        if row := scope.find(tx):
            front, first_seq = _read_front(tx, row, row.last_front)
        else:
            owner = owners.find(tx, scope.user)
            briefing = read_briefing(tx, owner.id) if owner else []
            history = scope.traced_history(tx)
    if row:
        records: Iterable[Record] = _newest_first(scope, row, first_seq, row.last_seq, options)
    else:  # as the first write would freeze it
        system = yield from scope.system()
        system, skipped = _or_leading_instructions(system, (each.message for each in history))
        front, unstored, tokens = Front(system, briefing, scope.opening.examples), [], 0
        for seq, each in enumerate(history, 1):
            message = replace(each.message, conversation_id=scope.id, seq=seq)
            unstored.append(Record(message, each.original or Place(0, seq), 0, False, tokens))
            tokens += each.tokens
        records = reversed(unstored[skipped:])
    layout = _lay_out(scope, row, front, records, given, None, options)
    query = _query(layout, options)
    return _finish(
        layout,
        query,
        _search(scope, layout, query, Place(row.number, row.last_seq) if row else None),
    )


def draft_for_turn(scope: Scope, row: Row, turn: TurnRow, options: Options) -> tuple[Draft, Json]:
    """The draft, and the turn's pins as they should now be. A finished turn stops at its answer."""
    last_seq = turn.answer_seq - 1 if turn.answer_seq else row.last_seq
    with scope.engine.database.read() as tx:
        front, first_seq = _read_front(tx, row, turn.front)
    records = _newest_first(scope, row, first_seq, last_seq, options)
    layout = _lay_out(scope, row, front, records, (), InTurn(turn.number, turn.input_seq), options)

    query, pins = _query(layout, options), dict(turn.pins)
    if pins.get("query") == _digest(query.text):
        found = _pinned(scope, row, pins["recall"], layout.shown)
    else:
        found = _search(scope, layout, query, Place(row.number, last_seq))
        pins["query"] = _digest(query.text)
        pins["recall"] = [[*record.said_at, *signals] for record, signals in found]
    draft = _finish(layout, query, found)

    # Reasoning is valid only after the prompt that produced it, so note each change of that prompt.
    prompt, prompts = _prompt_digest(draft), pins.get("prompts", [])
    stale = {
        piece.message.seq
        for piece in draft.pieces
        if piece.layer == "turn" and _in_force(prompts, piece.message.seq) not in (None, prompt)
    }
    if _in_force(prompts, last_seq + 1) != prompt:
        pins["prompts"] = [*(each for each in prompts if each[0] < last_seq), [last_seq, prompt]]
    return replace(draft, pieces=drop_reasoning(draft.pieces, stale, draft.budget.count)), pins


def _lay_out(
    scope: Scope,
    row: Row | None,
    front: Front,
    newest_first: Iterable[Record],
    given: Sequence[Message],
    turn: InTurn | None,
    options: Options,
) -> Layout:
    budget = Budget(
        options.budget or (row or scope.opening).budget, scope.engine.count, options.tools
    )
    dialogue = read_dialogue(newest_first, given, turn, budget.tokens, budget.count)
    return Layout(front, dialogue, options.extra, budget, searches=bool(options.query))


def _read_front(tx: Transaction, row: Row, number: int) -> tuple[Front, int]:
    """The front, and the first seq that is not part of it."""
    front = conversations.read_front(tx, row, number)
    if front.system:
        return front, 1
    opening = [record.message for record in log.leading_instructions(tx, row)]
    system, taken = _or_leading_instructions("", opening)
    return front._replace(system=system), opening[taken - 1].seq + 1 if taken else 1


def _or_leading_instructions(system: str, messages: Iterable[Message]) -> tuple[str, int]:
    """With no prompt of its own, a conversation uses the system messages that open its log."""
    if system:
        return system, 0
    leading = list(takewhile(lambda message: message.role == "system", messages))
    return "\n\n".join(message.text for message in leading), len(leading)


def _newest_first(
    scope: Scope, row: Row, first_seq: int, last_seq: int, options: Options
) -> Iterator[Record]:
    """Reads a budget's worth at a time, so the cost does not grow with the log."""
    while last_seq >= first_seq:
        with scope.engine.database.read() as tx:
            start = max(
                log.start_of_page(tx, row, last_seq, options.budget or row.budget), first_seq
            )
            page = log.between(tx, row, start, last_seq)
        yield from reversed(page)
        last_seq = start - 1


def _query(layout: Layout, options: Options) -> Query:
    return Query.read(layout.query if options.query is None else options.query)


def _search(
    scope: Scope, layout: Layout, query: Query, end: Place | None
) -> list[tuple[Record, "Signals"]]:
    if not query.words:
        return []
    found = scope.engine.searcher.search(
        scope.user, query, _MOST_RECALLED, relevant_only=True, excluding=layout.shown, and_after=end
    )
    scope.engine.worker.start()
    return found


def _pinned(
    scope: Scope, row: Row, pins: list[list[int]], shown: set[Place]
) -> list[tuple[Record, "Signals"]]:
    from lastspoke.recall.ranking import Signals

    ranked = [(Place(*pin[:2]), Signals._make(pin[2:])) for pin in pins]
    return scope.engine.searcher.fetch(row.owner, [each for each in ranked if each[0] not in shown])


def _finish(layout: Layout, query: Query, found: list[tuple[Record, "Signals"]]) -> Draft:
    quotes = []
    for record, signals in found:
        text = speech(record.message)
        quotes.append(quote(record, passage(query, text), why(query, text, signals)))
    notes = []
    if query.text.strip() and not found:
        reason = (
            "nothing outside the window is relevant" if query.words else "nothing to search for"
        )
        notes.append(Piece("recall", say("user", ""), 0, "lastspoke", reason))
    return layout.finish(quotes, notes)


def _prompt_digest(draft: Draft) -> str:
    before_turn = [piece.message for piece in draft.pieces if piece.layer != "turn"]
    parts = [[codec.encode_part(part) for part in message.parts] for message in before_turn]
    return _digest([parts, [tool.given for tool in draft.budget.tools]])


def _in_force(prompts: list[tuple[int, str]], seq: int) -> str | None:
    """The digest of the prompt that was last built before the message at `seq` was stored."""
    return next((digest for after, digest in reversed(prompts) if after < seq), None)


def _digest(value: object) -> str:
    return hashlib.sha256(codec.pack(value)).hexdigest()[:16]
