"""BM25 over one owner's messages."""

from typing import NamedTuple

import numpy as np

from lastspoke.recall.columns import Array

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
        at = np.minimum(np.searchsorted(texts, self.text), len(texts) - 1)
        among = texts[at] == self.text
        held[at[among], self.term[among]] = True
        return held

    def hold_all(self, terms: list[int]) -> Array:
        held = np.bincount(self.text, np.isin(self.term, terms), len(self.score))
        return np.equal(held, len(terms))


def bm25(where: Array, which: Array, lengths: Array, terms: int) -> Keywords:
    """`where` and `which` give the text and the query term of each occurrence."""
    texts = len(lengths)
    pairs, frequency = np.unique(where * terms + which, return_counts=True)
    text, term = np.divmod(pairs, max(terms, 1))
    holders = np.bincount(term, minlength=terms)
    weight = np.log1p((texts - holders + 0.5) / (holders + 0.5))
    damping = _K1 * (1 - _B + _B * lengths[text] / max(lengths.sum() / texts, 1))
    gain = weight[term] * frequency * (_K1 + 1) / (frequency + damping)
    rare = holders <= max(_RARE * texts, 3)
    return Keywords(np.bincount(text, gain, texts), weight, rare, text, term)
