"""Gathers what a context is made of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from lastspoke.context.dialogue import InTurn, read_dialogue
from lastspoke.context.draft import Budget, Draft
from lastspoke.context.layout import Front, Layout
from lastspoke.context.piece import Piece, total
from lastspoke.context.quotes import Summary
from lastspoke.engine import recalling
from lastspoke.engine.briefing import read_briefing
from lastspoke.engine.pins import Pins
from lastspoke.engine.recalling import Recalled
from lastspoke.engine.scope import Scope
from lastspoke.errors import InvalidInput, TurnLost
from lastspoke.formats.plain import plain
from lastspoke.formats.read import read_messages
from lastspoke.formats.tools import Tool, read_tools
from lastspoke.limits import Limits, check_optional_count, check_type
from lastspoke.messages.message import Message, Place, Record, say
from lastspoke.messages.parts import Json
from lastspoke.operation import Operation
from lastspoke.recall.query import Query
from lastspoke.store import conversations, log, summaries, turns
from lastspoke.store.conversations import Row
from lastspoke.store.dialect import Transaction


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
        row = scope.find(tx)
        stored = _read_front(tx, row, row.last_front) if row else None
        choices = _summaries(tx, row, None) if row else [None]
    records: Iterable[Record]
    if row and stored:
        front, first_seq = stored
        records = _newest_first(scope, row, first_seq, row.last_seq, options)
    else:
        front, records = yield from _as_if_created(scope)
        if not records:
            system, taken = _or_leading_instructions(front.system, given)
            front, given = front._replace(system=system), given[taken:]
    layout = _lay_out(scope, row, front, records, given, None, choices, options)
    query, end = _query(layout, options), Place(row.number, row.last_seq) if row else None
    notebooks = (row or scope.opening).notebooks
    draft = _finish(layout, query, recalling.search(scope, notebooks, query, layout.shown, end))
    # Only a turn can pin its recall, and reasoning is refused if the prompt before it has changed.
    if any(piece.layer == "recall" for piece in draft.pieces):
        return draft.without_reasoning("as recall is not pinned outside a turn")
    return draft


def draft_for_turn(
    scope: Scope, key: tuple[int, int], number: int, options: Options
) -> tuple[Draft, Json | None]:
    """The draft, and the turn's pins if they have changed. A finished turn stops at its answer."""
    with scope.engine.database.read() as tx:
        row = conversations.by_number(tx, *key)
        if row is None or (turn := turns.by_number(tx, row, number)) is None:
            raise TurnLost("This turn's conversation has been forgotten, or given to another user.")
        pins = Pins(turn.pins)
        if pins.summary is None:
            choices = _summaries(tx, row, min([turn.first_seq, *turn.input_seqs]))
        else:
            choices = [_pinned_summary(tx, row, pins.summary, turn.first_seq)]
        front, first_seq = _read_front(tx, row, turn.front)
        places = [
            Place(row.number, seq) for seq in dict.fromkeys(turn.input_seqs) if seq >= first_seq
        ]
        stored = log.by_place(tx, row.owner, places)
    last_seq = turn.answer_seq - 1 if turn.answer_seq else row.last_seq
    in_turn = InTurn(turn.number, [stored[place] for place in places if place in stored])
    records = _newest_first(scope, row, first_seq, last_seq, options)
    layout = _lay_out(scope, row, front, records, (), in_turn, choices, options)

    query = _query(layout, options)
    if (pinned := pins.recall(query.text)) is not None:
        found = recalling.fetch(scope, row.owner, pinned, layout.shown)
    else:
        found = recalling.search(
            scope, row.notebooks, query, layout.shown, Place(row.number, last_seq)
        )
        pins.set_recall(query.text, found)
    draft = pins.check_reasoning(_finish(layout, query, found), last_seq)
    pins.set_layout(layout.summary.number if layout.summary else 0, total(draft.budget.tool_pieces))
    return draft, None if pins.data == turn.pins else pins.data


def _lay_out(
    scope: Scope,
    row: Row | None,
    front: Front,
    newest_first: Iterable[Record],
    given: Sequence[Message],
    turn: InTurn | None,
    choices: Sequence[Summary | None],
    options: Options,
) -> Layout:
    budget = Budget(
        options.budget or (row or scope.opening).budget, scope.engine.count, options.tools
    )
    dialogue = read_dialogue(newest_first, given, turn, budget.tokens, budget.count)
    return Layout(
        front, dialogue, options.extra, budget, searches=bool(options.query), summaries=choices
    )


def _summaries(tx: Transaction, row: Row, before: int | None) -> list[Summary | None]:
    """The one in use, which may be none, and the one prepared to follow it."""
    newest = summaries.newest(tx, row, 2, before=before)
    return [newest[-1]] if newest and newest[-1].at_once else [None, *newest][-2:]


def _pinned_summary(tx: Transaction, row: Row, number: int, first_seq: int) -> Summary | None:
    """After a forget, its number may be gone, or belong to one that reaches into the turn."""
    summary = summaries.by_number(tx, row, number) if number else None
    return summary if summary and summary.through_seq < first_seq else None


def _as_if_created(scope: Scope) -> Operation[tuple[Front, list[Record]]]:
    """The front and the log, newest first, that the first write would give the conversation."""
    system = yield from scope.system()
    with scope.engine.database.read() as tx:
        briefing = read_briefing(tx, scope.user)
        history = scope.traced_history(tx)
    records, tokens = [], 0
    for seq, each in enumerate(history, 1):
        message = replace(each.message, conversation_id=scope.id, seq=seq)
        records.append(Record(message, each.original or Place(0, seq), 0, False, tokens))
        tokens += each.tokens
    system, taken = _or_leading_instructions(system, (each.message for each in records))
    return Front(system, briefing, scope.opening.examples), records[taken:][::-1]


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


def _finish(layout: Layout, query: Query, recalled: Recalled) -> Draft:
    quotes, notes = recalling.to_quotes(query, recalled), []
    if query.text.strip() and not quotes:
        reason = (
            "nothing outside the window is relevant" if query.words else "nothing to search for"
        )
        notes.append(Piece("recall", say("user", ""), 0, "lastspoke", reason))
    return layout.finish(quotes, notes)
