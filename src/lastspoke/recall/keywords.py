"""BM25 over one owner's messages."""

from typing import NamedTuple

import numpy as np

from lastspoke.recall.columns import Array, run_starts

_K1, _B = 1.2, 0.5
_RARE = 0.05


class Keywords(NamedTuple):
    score: Array  # by text
    weight: Array  # by term
    rare: Array  # by term: whether few texts hold it
    text: Array  # with `term`, each pair of a text and a term that it holds
    term: Array

    def held_by(self, texts: Array) -> Array:
        """For each of the sorted `texts`, and each term, whether it holds it."""
        held = np.zeros((len(texts), len(self.weight)), bool)
        at = texts.searchsorted(self.text)
        among = texts.take(at, mode="clip") == self.text
        held[at[among], self.term[among]] = True
        return held

    def hold_all(self, terms: list[int]) -> Array:
        held = np.bincount(self.text, np.isin(self.term, terms), len(self.score))
        return np.equal(held, len(terms))


def bm25(where: Array, which: Array, lengths: Array, terms: int) -> Keywords:
    """`where` and `which` give the text and the query term of each occurrence."""
    texts = len(lengths)
    pairs = where << 32 | which
    pairs.sort()
    distinct = pairs[starts := run_starts(pairs)]
    frequency = pairs.searchsorted(distinct, "right") - starts
    text, term = distinct >> 32, distinct & 0xFFFFFFFF
    holders = np.bincount(term, minlength=terms)
    weight = np.log1p((texts - holders + 0.5) / (holders + 0.5))
    damping = _K1 * (1 - _B) + _K1 * _B / max(int(lengths.sum()) / texts, 1) * lengths[text]
    gain = weight[term] * frequency * (_K1 + 1) / (frequency + damping)
    rare = holders <= max(_RARE * texts, 3)
    return Keywords(np.bincount(text, gain, texts).astype(np.float32), weight, rare, text, term)
