"""Chooses where the verbatim window starts.

A window that slid every turn would miss the provider's cache every turn. So the log is ruled with
a line every half window, counted from its start, and the window begins at the earliest line from
which the rest fits. The cut then moves once per half window. It is a function of the log alone,
so every instance finds the same one without storing anything.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lastspoke.context.piece import Piece, total
from lastspoke.messages.message import Record


class Exchange(NamedTuple):
    """A turn, or an appended user message and what followed it. The window never cuts into one."""

    tokens_before: int
    pieces: list[Piece]


def find_exchanges(log: Sequence[tuple[Record, Piece]]) -> list[Exchange]:
    exchanges: list[Exchange] = []
    turn = None
    for record, piece in log:
        starts = record.turn != turn if record.in_turn else record.message.role == "user"
        if starts or not exchanges:
            exchanges.append(Exchange(record.tokens_before, []))
        exchanges[-1].pieces.append(piece)
        turn = record.turn if record.in_turn else None
    return exchanges


def choose_cut(exchanges: Sequence[Exchange], room: int, spacing: int) -> int:
    """The index of the first exchange to show; their number if not even the last one fits."""
    earliest, size = len(exchanges), 0
    worthwhile: list[int] = []
    while earliest and (size := size + total(exchanges[earliest - 1].pieces)) <= room:
        earliest -= 1
        if size >= room // 3:
            worthwhile.insert(0, earliest)
    # The lines are in estimated tokens. Another counter, or uneven turns, may need finer ones.
    while earliest and spacing > 0:
        for at in worthwhile:
            before, start = exchanges[at - 1].tokens_before, exchanges[at].tokens_before
            if before // spacing != start // spacing:
                return at
        spacing //= 2
    return earliest
