"""Finds what came after a hit and bears on it: statements of a change, and the agent's actions.

"We've moved to Harbour View" shares no word with "What is your address?", and little meaning. So a
later message that speaks of a change needs far less likeness to a hit than a search would ask for.
Nothing here decides which of two statements is true. The reader gets both, with their dates.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from lastspoke.messages.clock import BREAK
from lastspoke.messages.message import Place
from lastspoke.recall import terms, traits, vector_scores
from lastspoke.recall.columns import Array
from lastspoke.recall.first_pass import FirstPass
from lastspoke.recall.hit import Found, Signals
from lastspoke.recall.languages import language_of
from lastspoke.store.dialect import micros
from lastspoke.store.entries import from_key

# Which messages may report a change: the latest short ones that speak of one, and the user's
# statements among the search's own candidates. Lengths are in terms.
_MOST_ANNOUNCED, _LONGEST_STATEMENT = 200, 25
_SPEAKS_OF_CHANGE = traits.CHANGES | traits.MAY_CHANGE

# Likeness is a cosine. A statement loses some unless it plainly speaks of a change, more if it does
# not even hint at one, and gains for a rare word where vectors cannot tell.
_NOT_PLAIN, _NO_HINT, _SHARED_WORD = 0.12, 0.06, 0.4
_RARE, _READ_CHARS = 6, 500  # occurrences of a rare word, and how much of a hit is read for one

# The likeness at which a hit is not shown without the statement. A short hit states one fact. A
# long one is about many things, and so is like many statements that change none of them.
_ONE_FACT = 7
_FOR_BEST_FACT, _FOR_FACT, _FOR_LONG = 0.1, 0.35, 0.7

# Beyond those, the likeliest of the user's statements fill room that is left over.
_DOUBTFUL_OFFERED, _LEAST_DOUBTFUL, _PER_RANK = 16, -0.15, 0.02
_LIKELY, _OWN_BEST = 0.15, 1.0  # each hit's best comes before any other's second best

# Routine talk says the same many times over, and would leave no room for anything else.
_SAME_AGAIN, _MOST_ALIKE, _MOST_COMPARED = 0.85, 2, 64  # a cosine, hits, and statements

_BEST = 3  # so many hits get their actions, and their sequels even if they are long
_ACTIONS_PER_HIT, _ACTIONS_WITHIN = 2, 12  # messages after it

_NEWER = Signals(0, None, speaker=False, date=False, beside_match=False, newer=True)
_NEARBY = _NEWER._replace(newer=False, beside_match=True)


class Sequels(NamedTuple):
    ranked: list[tuple[Place, Signals]]  # the hits in their order, with their sequels among them
    doubtful: list[tuple[Place, Signals]]  # the likeliest first
    repeats: list[tuple[Place, Signals]]  # hits that only say again what better ones say


def find_sequels(first_pass: FirstPass, found: Sequence[Found], *, has_room: bool) -> Sequels:
    """Doubtful statements are looked for only if the prompt `has_room` for them."""
    if not found:
        return Sequels([], [], [])
    is_repeat = _Talk(first_pass, found).hits_that_repeat()
    repeats = [(each.place, each.signals) for each in compress(found, is_repeat)]
    talk = _Talk(first_pass, found := list(compress(found, ~is_repeat)))
    statements, is_fact = talk.statements(), talk.hits_that_state_one_fact()
    ranks = (is_fact | (np.arange(len(found)) < _BEST)).nonzero()[0]
    likeness, times = talk.likeness(ranks, statements), talk.time(statements)
    bars = np.where(is_fact[ranks], np.where(ranks == 0, _FOR_BEST_FACT, _FOR_FACT), _FOR_LONG)
    updates_of = {
        rank: tuple(talk.places(statements[_best_and_newest(alike, bar, times)]))
        for rank, alike, bar in zip(ranks.tolist(), likeness, bars, strict=True)
        if alike.max(initial=-np.inf) >= bar
    }

    own = {each.place: each.signals for each in found}
    ranked: dict[Place, Signals] = {}
    for rank, hit in enumerate(found):
        updates = updates_of.get(rank, ())
        ranked[hit.place] = hit.signals._replace(updates=updates) if updates else hit.signals
        for place in updates:
            ranked.setdefault(place, own.get(place, _NEWER))
        for place in talk.actions_after(rank) if rank < _BEST else ():
            ranked.setdefault(place, own.get(place, _NEARBY))

    repeats = [each for each in repeats if each[0] not in ranked]
    if not has_room:
        return Sequels(list(ranked.items()), [], repeats)

    discounted = likeness - _PER_RANK * ranks[:, None]
    discounted += _OWN_BEST * (likeness == likeness.max(axis=1, keepdims=True, initial=_LIKELY))
    best = discounted[is_fact[ranks]].max(axis=0, initial=-np.inf)
    may_be = (best >= _LEAST_DOUBTFUL) & talk.has_role(statements, "user")
    order = np.lexsort((-times, -best))
    offered = statements[order[may_be[order]][:_MOST_COMPARED]]
    likeliest = talk.places(offered[talk.times_said_before(offered) == 0])
    doubtful = [(place, _NEWER) for place in likeliest if place not in ranked][:_DOUBTFUL_OFFERED]
    return Sequels(list(ranked.items()), doubtful, repeats)


def _best_and_newest(alike: Array, bar: float, times: Array) -> list[int]:
    """Picks the most alike statement and the newest above the bar, as a fact can change again."""
    reaching = (alike >= bar).nonzero()[0]
    return sorted({reaching[alike[reaching].argmax()], reaching[times[reaching].argmax()]})


class _Talk:
    """A search's messages and its hits, by their positions in its corpus."""

    def __init__(self, first_pass: FirstPass, found: Sequence[Found]) -> None:
        self._index, self._corpus = first_pass.searched, first_pass.corpus
        self._first_pass, self._found = first_pass, found
        self._hits = self._corpus.find([each.place for each in found])

    def places(self, at: Array) -> list[Place]:
        return list(map(from_key, self._index.place.values[self._corpus.rows[at]].tolist()))

    def time(self, at: Array) -> Array:
        times: Array = self._index.time.values[self._corpus.rows[at]]
        return times

    def times_said_before(self, at: Array) -> Array:
        """Counts, for each message, the near duplicates that are listed before it."""
        vectors = vector_scores.openings(self._index, self._corpus.rows[at])
        counts: Array = np.tril(np.vecdot(vectors[:, None], vectors) >= _SAME_AGAIN, -1).sum(axis=1)
        return counts

    def hits_that_repeat(self) -> Array:
        """Marks the hits that repeat better ones.

        An action or the last word on a subject is never marked, as its exact figures matter.
        """
        may_go = np.array([not (each.action or each.signals.newer) for each in self._found])
        repeats: Array = may_go & (self.times_said_before(self._hits) >= _MOST_ALIKE)
        return repeats

    def hits_that_state_one_fact(self) -> Array:
        is_short = self._corpus.lengths[self._hits] <= _ONE_FACT
        states_one: Array = is_short | self.has_role(self._hits, "tool")
        return states_one

    def has_role(self, at: Array, role: str) -> Array:
        by_speaker = np.array([each == role for each, _ in self._corpus.speakers])
        has_it: Array = by_speaker.take(self._corpus.speaker.take(at))
        return has_it

    def statements(self) -> Array:
        """Returns the positions of the messages that may report a change."""
        corpus, candidates = self._corpus, self._first_pass.candidates.at
        announced = (corpus.flags & _SPEAKS_OF_CHANGE > 0).nonzero()[0]
        is_short = corpus.lengths[announced] <= _LONGEST_STATEMENT
        announced = announced[is_short | self.has_role(announced, "tool")]
        latest = announced[self.time(announced).argsort(kind="stable")[-_MOST_ANNOUNCED:]]
        is_stated = corpus.flags[candidates] & (traits.ASKS | _SPEAKS_OF_CHANGE) != traits.ASKS
        is_stated &= self._first_pass.candidates.major | bool(self._first_pass.asked)
        is_stated &= corpus.lengths[candidates] <= _LONGEST_STATEMENT
        is_chosen = np.zeros(len(corpus), bool)
        is_chosen[latest] = True
        is_chosen[candidates[is_stated & self.has_role(candidates, "user")]] = True
        return is_chosen.nonzero()[0]

    def likeness(self, ranks: Array, statements: Array) -> Array:
        """Returns the likeness of these hits to each statement, or -inf unless it came later."""
        hits, corpus = self._hits[ranks], self._corpus
        alike = self._by_meaning(hits, statements)
        found, has_vectors = [self._found[rank] for rank in ranks], self._first_pass.asked
        if rows := [row for row, hit in enumerate(found) if hit.action or not has_vectors]:
            alike[rows] += _SHARED_WORD * self._share_a_word([found[at] for at in rows], statements)
        flags = corpus.flags[statements]
        alike -= _NOT_PLAIN * (flags & traits.CHANGES == 0)
        alike -= _NO_HINT * (flags & _SPEAKS_OF_CHANGE == 0)
        said, then = self.time(statements), self.time(hits)[:, None]
        together = corpus.conversation[statements] == corpus.conversation[hits][:, None]
        is_later = np.where(together, statements > hits[:, None] + 1, said > then)
        return np.where(is_later, alike, -np.inf)

    def actions_after(self, rank: int) -> list[Place]:
        """Returns the agent's actions soon after a hit, in the same conversation."""
        hit, corpus = self._hits[rank], self._corpus
        following = np.arange(hit + 1, min(hit + 1 + _ACTIONS_WITHIN, len(corpus)))
        if not len(actions := following[self.has_role(following, "tool")]):
            return []
        is_near = (corpus.conversation[actions] == corpus.conversation[hit]) & (
            self.time(actions) - self.time(hit) < micros(BREAK.total_seconds())
        )
        return self.places(actions[is_near][:_ACTIONS_PER_HIT])

    def _by_meaning(self, hits: Array, statements: Array) -> Array:
        """Returns each statement's cosine with each hit's exchange, less the common direction."""
        corpus = self._corpus
        if not (self._first_pass.asked and len(statements)):
            return np.zeros((len(hits), len(statements)))
        asks = corpus.flags[hits] & traits.ASKS > 0
        partners = np.where(asks, np.minimum(hits + 1, len(corpus) - 1), np.maximum(hits - 1, 0))
        is_paired = (corpus.conversation[partners] == corpus.conversation[hits]) & (
            asks | (corpus.flags[partners] & traits.ASKS > 0)
        )
        common = self._first_pass.candidates.vector.sum(axis=0)

        def vectors(at: Array) -> Array:
            return vector_scores.openings(self._index, corpus.rows[at])

        exchanges = _apart_from(common, vectors(hits) + vectors(partners) * is_paired[:, None])
        alike: Array = np.vecdot(exchanges[:, None], _apart_from(common, vectors(statements)))
        return alike

    def _share_a_word(self, hits: Sequence[Found], statements: Array) -> Array:
        """Returns whether each hit shares a rare word with each of the sorted statements."""
        said = [_major_terms(hit.text) for hit in hits]
        wanted = sorted(set().union(*said))
        rows, which = self._index.postings.find(wanted)
        is_rare = (np.bincount(which, minlength=len(wanted)) <= _RARE)[which]
        positions, which = self._corpus.positions(rows[is_rare]), which[is_rare]
        column_of = {position: at for at, position in enumerate(statements.tolist())}
        shares = np.zeros((len(hits), len(statements)), bool)
        for position, term in zip(positions.tolist(), which.tolist(), strict=True):
            if position in column_of:
                shares[:, column_of[position]] |= [wanted[term] in its for its in said]
        return shares


def _major_terms(text: str) -> set[int]:
    language, said = language_of(text), terms.content_words(text[:_READ_CHARS])
    major = [word for word in said if not terms.is_minor(word, language)]
    return set(terms.hash_words(major, language))


def _apart_from(common: Array, vectors: Array) -> Array:
    """Removes the common direction from the vectors, and scales them to unit length."""
    shares = np.vecdot(vectors, common) / max(common @ common, 1e-6)
    units: Array = vectors - shares[:, None] * common
    units *= (1 / np.sqrt(np.vecdot(units, units) + 1e-6))[:, None]
    return units
