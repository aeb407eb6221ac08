"""How close one owner's messages are to a query, by their vectors."""

from typing import NamedTuple

import numpy as np

from lastspoke.recall.columns import Array
from lastspoke.recall.embedders.embedder import Asked
from lastspoke.recall.index import Index


class Cosines(NamedTuple):
    """By row of the index. NaN where there is no vector yet."""

    opening: Array  # of the first passage, which mostly says what a message is about
    closest: Array
    passage: Array  # which is the closest


def cosines(index: Index, asked: Asked | None) -> Cosines:
    opening, passage = np.full(len(index), np.nan), np.zeros(len(index), np.int8)
    if asked is None:
        return Cosines(opening, opening, passage)
    opening[index.first.row.values] = index.first.cosines(unit(asked))
    if not len(rows := index.later.row.values):
        return Cosines(opening, opening, passage)
    closest, later = opening.copy(), index.later.cosines(unit(asked))
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    closest[rows[starts]] = np.maximum(opening[rows[starts]], np.maximum.reduceat(later, starts))
    wins = np.flatnonzero(later == closest[rows])
    passage[rows[wins]] = 1 + wins - np.searchsorted(rows, rows[wins])
    return Cosines(opening, closest, passage)


def unit(asked: Asked) -> Array:
    vector = np.frombuffer(asked.vector, np.int8).astype(np.float32)
    return vector / max(float(np.linalg.norm(vector)), 1)


def openings(index: Index, rows: Array) -> Array:
    """The vectors of these rows' first passages, at unit length. Zeros where there is none yet."""
    embedded = index.first.row.values
    if not len(embedded):
        return np.zeros((len(rows), 1), np.float32)
    at = np.minimum(embedded.searchsorted(rows.astype(embedded.dtype)), len(embedded) - 1)
    units = index.first.units(at)
    units[embedded[at] != rows] = 0
    return units
