"""Chooses where the verbatim window starts.

A window that slid every turn would miss the provider's cache every turn. So the log is ruled with
a line every half window, counted from its start, and the window begins at the earliest line from
which the rest fits. The cut then moves once per half window. It is a function of the log alone,
so every instance finds the same one without storing anything.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lastspoke.context.clip import squeeze
from lastspoke.context.piece import Piece, total
from lastspoke.messages.message import Record, say
from lastspoke.messages.tokens import Counter


class Exchange(NamedTuple):
    """A turn, or an appended user message and what followed it. The window never cuts into one."""

    tokens_before: int
    pieces: list[Piece]


class Window(NamedTuple):
    pieces: list[Piece]
    left_out: list[Piece]
    first_seq: int  # what is older is left to recall
    squeezed: set[int]  # later seqs that it does not show in full


def find_exchanges(log: Sequence[tuple[Record, Piece]]) -> list[Exchange]:
    exchanges: list[Exchange] = []
    pieces: list[Piece] = []
    turn = None
    for record, piece in log:
        starts = record.turn != turn if record.in_turn else record.message.role == "user"
        if starts or not exchanges:
            exchanges.append(Exchange(record.tokens_before, pieces := []))
        pieces.append(piece)
        turn = record.turn if record.in_turn else None
    return exchanges


def fill_window(
    exchanges: Sequence[Exchange], room: int, spacing: int, count: Counter, *, start: int = 0
) -> Window:
    """`start` is the seq before which a summary stands in."""
    if start:
        exchanges = [each for each in exchanges if each.pieces[-1].message.seq >= start]
    cut = _choose_cut(exchanges, room, spacing)
    pieces = [piece for exchange in exchanges[cut:] for piece in exchange.pieces]
    left_out: list[Piece] = []
    squeezed: set[int] = set()
    if cut and (not pieces or total(pieces) < room // 3):
        # One large exchange would leave the window almost empty, so it stays, squeezed. Once
        # others follow it, its size is fixed, to keep the front still.
        large = exchanges[cut - 1].pieces
        kept, dropped = squeeze(
            large, min(spacing, room - total(pieces)) if pieces else room, count
        )
        if kept:
            squeezed = {piece.message.seq for piece in large if piece not in kept}
            cut, pieces, left_out = cut - 1, kept + pieces, dropped
    if not cut:
        return Window(pieces, left_out, start, squeezed)
    older = exchanges[cut - 1]
    tokens, last = older.tokens_before + total(older.pieces), older.pieces[-1]
    reason = "older than the window; there is no summary yet, so what was said is left to recall"
    if start:
        tokens -= exchanges[0].tokens_before
        reason = "older than the window and not in the summary yet, so it is left to recall"
    note = Piece("window", say("user", ""), tokens, f"up to {last.source}", reason)
    return Window(pieces, [note, *left_out], last.message.seq + 1, squeezed)


def _choose_cut(exchanges: Sequence[Exchange], room: int, spacing: int) -> int:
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
