"""Gathers what a context is made of."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from lastspoke.context.dialogue import InTurn, read_dialogue
from lastspoke.context.draft import Budget, Draft
from lastspoke.context.front import Front
from lastspoke.context.layout import Layout
from lastspoke.context.piece import Piece, total
from lastspoke.context.quotes import Quote, Summary
from lastspoke.engine import recalling, showing
from lastspoke.engine.briefing import read_briefing
from lastspoke.engine.options import Options
from lastspoke.engine.pins import Pins
from lastspoke.engine.scope import Scope
from lastspoke.engine.tails import Tail
from lastspoke.errors import TurnLost
from lastspoke.messages.blocks import is_kept
from lastspoke.messages.message import Message, Place, Record, say
from lastspoke.messages.parts import Json
from lastspoke.operation import Operation
from lastspoke.recall.query import Query
from lastspoke.recall.seen import Seen
from lastspoke.state.values import Values
from lastspoke.store import conversations, fronts, log, summaries, turns
from lastspoke.store.conversations import Row
from lastspoke.store.dialect import Transaction


class _Stored(NamedTuple):
    """What a context takes from the database, beside the log and recall."""

    front: Front
    summaries: Sequence[Summary | None]
    states: dict[str, Values]


def draft_for_conversation(
    scope: Scope, given: Sequence[Message], options: Options
) -> Operation[Draft]:
    with scope.engine.database.read() as tx:
        if row := scope.find(tx):
            front, first_seq, hidden = _read_front(tx, row, row.last_front)
            choices = _summaries(tx, row, front, None)
            tail = _take_tail(tx, scope, row, first_seq, row.last_seq, options)
        values = showing.outside_a_turn(tx, scope, row)
    if row:
        stored = _Stored(front, choices, values)
        layout = _lay_out(scope, stored, tail, given, None, options)
        seen = recalling.seen_in(layout, hidden, tail)
        scope.engine.tails.keep(tail)
    else:
        front, records = yield from _as_if_created(scope)
        if not records:
            system, taken = _or_leading_instructions(front.system, given)
            front, given = front._replace(system=system), given[taken:]
        stored = _Stored(front, [None], values)
        layout = _lay_out(scope, stored, records, given, None, options)
        seen = Seen(layout.shown, speakers=layout.speakers)
    query = _query(layout, options)
    if options.recall is None:
        notebooks = (row or scope.opening).notebooks
        found = recalling.search(scope, notebooks, query, seen)
        if row is None:  # its first message may have been stored since, and is not a memory
            found = recalling.outside(found, scope.id)
        quotes = recalling.to_quotes(query, found)
    else:
        quotes = recalling.quote_given(query, options.recall, layout.sources)
    draft = _finish(layout, query, quotes, options)
    # Only a turn can pin these, and reasoning is refused if the prompt before it has changed.
    if any(piece.layer in ("recall", "state") for piece in draft.pieces):
        return draft.without_reasoning("as recall and state are not pinned outside a turn")
    return draft


def draft_for_turn(
    scope: Scope, key: tuple[int, int], number: int, options: Options, previews: dict[str, Values]
) -> tuple[Draft, Json, Pins]:
    """The draft, and the turn's pins before and after. A finished turn stops at its answer.

    `previews` are changes to state that are not committed yet.
    """
    with scope.engine.database.read() as tx:
        row = conversations.by_number(tx, *key)
        if row is None or (turn := turns.by_number(tx, row, number)) is None:
            raise TurnLost("This turn's conversation has been forgotten, or given to another user.")
        pins = Pins(turn.pins)
        front, first_seq, hidden = _read_front(tx, row, turn.front)
        if options.as_pinned:
            options = options._replace(budget=pins.budget)
        if options.as_branch:
            hidden = hidden | _places_in_sources(tx, row)
        if pins.summary is None:
            choices = _summaries(tx, row, front, min([turn.first_seq, *turn.input_seqs]))
        else:
            choices = [_pinned_summary(tx, row, pins.summary, turn.first_seq)]
        values = showing.for_turn(tx, row, pins, turn.answer_seq and turn.first_seq, previews)
        last_seq = turn.answer_seq - 1 if turn.answer_seq else row.last_seq
        tail = _take_tail(tx, scope, row, first_seq, last_seq, options)
        inputs = _read_inputs(tx, row, tail, [seq for seq in turn.input_seqs if seq >= first_seq])
    asked = front.carried.shown(inputs)
    stored = _Stored(front, choices, values)
    layout = _lay_out(scope, stored, tail, (), InTurn(turn.number, list(asked)), options)
    query, seen = _query(layout, options), recalling.seen_in(layout, hidden, tail)
    scope.engine.tails.keep(tail)

    if options.recall is not None:
        quotes = recalling.quote_given(query, options.recall, layout.sources)
    elif (pinned := pins.recall(None if options.as_pinned else query.text)) is not None:
        quotes = recalling.to_quotes(query, recalling.fetch(scope, row.owner, pinned, seen.places))
    else:
        found = recalling.search(scope, row.notebooks, query, seen, options.ahead)
        pins.set_recall(query.text, found)
        quotes = recalling.to_quotes(query, found)
    draft = pins.check_reasoning(_finish(layout, query, quotes, options), last_seq)
    overhead = [*draft.budget.tool_pieces, *(p for p in draft.pieces if p.layer == "state")]
    pins.set_layout(layout.summary.number if layout.summary else 0, total(overhead), options.budget)
    return draft, turn.pins, pins


def _lay_out(
    scope: Scope,
    stored: _Stored,
    talk: Tail | list[Record],
    given: Sequence[Message],
    turn: InTurn | None,
    options: Options,
) -> Layout:
    """`talk` is a list, newest first, for a conversation that does not exist yet."""
    count, shown = scope.engine.count, stored.front.carried.shown
    if isinstance(talk, Tail):
        tokens = talk.budget
        records = shown(talk.newest_first())
        dialogue = read_dialogue(records, given, turn, tokens, count, talk.measured)
    else:
        tokens = options.budget or scope.opening.budget
        dialogue = read_dialogue(shown(talk), given, turn, tokens, count, {})
    return Layout(
        stored.front,
        dialogue,
        options.extra,
        Budget(tokens, count, options.tools),
        searches=bool(options.query or options.recall),
        states={name: values.shown for name, values in stored.states.items()},
        summaries=stored.summaries,
    )


def _summaries(tx: Transaction, row: Row, front: Front, before: int | None) -> list[Summary | None]:
    """The one in use, which may be none, and the one prepared to follow it."""
    newest = summaries.newest(tx, row, 2, after=front.carried.hidden_seq, before=before)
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


def _read_front(tx: Transaction, row: Row, number: int) -> tuple[Front, int, set[Place]]:
    """The front, the first seq that is shown after it, and what a handoff hides from recall."""
    front = fronts.read(tx, row.key, number)
    if hidden_seq := front.carried.hidden_seq:
        return front, hidden_seq + 1, log.places(tx, row, hidden_seq)
    if front.system or front.carried.handoff_seq:
        return front, 1, set()
    opening = [record.message for record in log.leading_instructions(tx, row)]
    system, taken = _or_leading_instructions("", opening)
    return front._replace(system=system), opening[taken - 1].seq + 1 if taken else 1, set()


def _places_in_sources(tx: Transaction, row: Row) -> set[Place]:
    """All that was said in the conversations that it was forked from, and that it did not copy."""
    places: set[Place] = set()
    source: Row | None = row
    while source and (source := conversations.source_of(tx, source)):
        places |= log.places(tx, source, source.last_seq)
    return places - log.places(tx, row, row.last_seq) if places else places


def _or_leading_instructions(system: str, messages: Iterable[Message]) -> tuple[str, int]:
    """With no prompt of its own, a conversation uses the system messages that open its log."""
    if system:
        return system, 0
    leading = list(takewhile(lambda m: m.role == "system" and not is_kept(m.text), messages))
    return "\n\n".join(message.text for message in leading), len(leading)


def _take_tail(
    tx: Transaction, scope: Scope, row: Row, first_seq: int, last_seq: int, options: Options
) -> Tail:
    return scope.engine.tails.take(tx, row, options.budget or row.budget, first_seq, last_seq)


def _read_inputs(tx: Transaction, row: Row, tail: Tail, seqs: Sequence[int]) -> list[Record]:
    at_hand = {seq: tail.find(seq) for seq in seqs}
    read = log.by_place(tx, row.owner, [Place(row.number, s) for s in seqs if not at_hand[s]])
    found = (record or read.get(Place(row.number, seq)) for seq, record in at_hand.items())
    return [record for record in found if record]


def _query(layout: Layout, options: Options) -> Query:
    text = layout.query if options.query is None else options.query
    return Query.read(text, said_before=layout.said_before)


def _finish(layout: Layout, query: Query, quotes: list[Quote], options: Options) -> Draft:
    notes = []
    if query.text.strip() and not quotes and options.recall is None:
        reason = (
            "nothing to search for"
            if query.is_small_talk
            else "nothing outside the window is relevant"
        )
        notes.append(Piece("recall", say("user", ""), 0, "lastspoke", reason))
    return layout.finish(quotes, notes, in_system=options.recall_in_system)
