"""The first pass, over all of one owner's messages. Every statistic comes from that owner alone."""

import math
from typing import NamedTuple

import numpy as np

from lastspoke.recall import meaning, priors, terms, traits
from lastspoke.recall.columns import Array
from lastspoke.recall.embedders.embedder import Asked
from lastspoke.recall.index import Index
from lastspoke.recall.keywords import bm25
from lastspoke.recall.query import Query
from lastspoke.recall.weights import FIRST_PASS
from lastspoke.store.entries import FIRST_NOTE, place_key

SIZE = 100


class Shortlist(NamedTuple):
    """The candidates in the order said, with what the first pass knows of each."""

    among: int  # how many messages they were chosen from
    terms: list[int]
    weight: Array  # of each term; they add up to 1
    entry: Array
    place: Array
    time: Array
    speaker: Array
    position: Array  # consecutive for neighbours, and far apart between conversations
    signals: dict[str, Array]
    held: Array  # for each candidate and term
    rare: Array  # whether it holds a term that few others do
    cosine: Array  # of its closest passage; NaN until it is embedded
    passage: Array  # which that is
    vector: Array  # of its first passage, at unit length


def shortlist(
    index: Index, query: Query, asked: Asked | None, known: Array, wanted: Array, size: int
) -> Shortlist | None:
    """Statistics and neighbours come from the `known` rows, and candidates from the `wanted`."""
    # In the order said, so that neighbours in a conversation are neighbours in every array.
    rows = np.flatnonzero(known)
    places = index.place.values.take(rows)
    if (places[1:] < places[:-1]).any():
        rows = rows.take(np.argsort(places, kind="stable"))
        places = index.place.values.take(rows)
    talk = _Conversations.of(places)
    lengths, flags = index.length.values.take(rows), index.traits.values.take(rows)

    by_date = priors.by_date(index, query, rows, flags)
    searched = _terms(index, query, dated=bool(by_date and by_date["date"].any()))
    where, which = _occurrences(index, searched, rows)
    keywords = bm25(where, which, lengths, len(searched))
    whole = bm25(talk.number[where], which, np.add.reduceat(lengths, talk.starts), len(searched))
    cosines, wording = meaning.cosines(index, asked), z(keywords.score)
    embedded = ~np.isnan(first := cosines.opening.take(rows))
    opening = anywhere = _z_or(first, embedded, wording)
    if cosines.closest is not cosines.opening:
        anywhere = _z_or(cosines.closest.take(rows), embedded, wording)
    match = z(0.4 * wording + 0.3 * (opening + anywhere))

    positive = np.maximum(match, 0)
    signals = {
        "match": match,
        "meaning": opening,
        "meaning anywhere": anywhere,
        "near a match": talk.nearby(positive),
        "best in its conversation": talk.each(np.maximum.reduceat(match, talk.starts)),
        "keywords in its conversation": talk.each(z(whole.score)),
        "personal": (flags & traits.PERSONAL > 0) | (places > place_key(FIRST_NOTE, 0)),
        **({"says when": flags & traits.DATED > 0} if query.asks_when else {}),
        **priors.by_speaker(index, query, rows),
        **by_date,
    }
    score = np.arange(0, len(rows), dtype=float) * 1e-9  # ties go to the newest
    for name in filter(signals.__contains__, FIRST_PASS):
        score += FIRST_PASS[name] * signals[name]
    for literal in query.literals:
        if literal.is_identifier and literal.terms.issubset(searched):
            score += 1000 * keywords.hold_all(list(map(searched.index, literal.terms)))

    findable = embedded | talk.each(whole.score > 0)
    for values in by_date.values():
        findable |= values > 0
    if not len(best := np.flatnonzero(findable & wanted.take(rows))):
        return None
    if len(best) > size:
        best = np.sort(best[np.argpartition(score.take(best), -size)[-size:]])

    into = best - talk.starts[talk.number[best]]
    follows_question = (into > 0) & (flags[best - 1] & traits.ASKS > 0)
    signals = {
        **dict.fromkeys(("says when", "date", "speaks of the date"), np.zeros(len(best))),
        **{name: values[best] for name, values in signals.items()},
        "answers a match": positive[best - 1] * follows_question,
        "early": (places[best] >> 32 < FIRST_NOTE) / (1 + into / 2),
        "brief": -np.log1p(lengths[best] / 100),
    }
    held, chosen = keywords.held_by(best), rows[best]
    vector, cosine = meaning.openings(index, chosen), cosines.closest[chosen]
    if asked:  # the first pass may have estimated it
        exact = np.einsum("ij,j->i", vector, meaning.unit(asked))
        cosine = np.where(embedded[best] & (cosines.passage[chosen] == 0), exact, cosine)
    return Shortlist(
        among=len(rows),
        terms=searched,
        weight=keywords.weight / max(keywords.weight.sum(), 1e-9),
        entry=index.entry.values[chosen],
        place=places[best],
        time=index.time.values[chosen],
        speaker=index.speaker.values[chosen],
        position=best + 10 * talk.number[best],
        signals=signals,
        held=held,
        rare=held @ keywords.rare,
        cosine=cosine,
        passage=cosines.passage[chosen],
        vector=vector,
    )


class _Conversations(NamedTuple):
    joined: Array  # whether each message but the last is in the same one as the next
    starts: Array
    sizes: Array
    number: Array  # for each message

    @classmethod
    def of(cls, places: Array) -> "_Conversations":
        conversation = places >> 32
        joined = conversation[1:] == conversation[:-1]
        bounds = np.concatenate([[0], np.flatnonzero(~joined) + 1, [len(places)]])
        sizes = bounds[1:] - bounds[:-1]
        return cls(joined, bounds[:-1], sizes, np.arange(len(sizes)).repeat(sizes))

    def each(self, by_conversation: Array) -> Array:
        return by_conversation.repeat(self.sizes)

    def nearby(self, values: Array) -> Array:
        """For each message, the sum over those within two places."""
        sums = np.zeros(len(values))
        for step, together in ((1, self.joined), (2, self.joined[1:] & self.joined[:-1])):
            sums[step:] += values[:-step] * together
            sums[:-step] += values[step:] * together
        return sums


def z(values: Array) -> Array:
    """Standard scores."""
    values = values - values.sum() / len(values)
    spread = math.sqrt(np.einsum("i,i", values, values) / len(values))
    return values / spread if spread > 1e-6 else np.zeros(len(values))


def _z_or(cosines: Array, embedded: Array, otherwise: Array) -> Array:
    """A message that is not embedded yet is judged by its keywords alone."""
    if embedded.all():
        return z(cosines)
    scores = otherwise.copy()
    if embedded.any():
        scores[embedded] = z(cosines[embedded])
    return scores


def _occurrences(index: Index, searched: list[int], rows: Array) -> tuple[Array, Array]:
    """For each occurrence of one of the terms: in which of `rows`, and which term it is."""
    found_in, which = index.postings.find(searched)
    position = np.full(len(index), -1)
    position[rows] = np.arange(len(rows))
    where = position[found_in]
    return where[where >= 0], which[where >= 0]


def _terms(index: Index, query: Query, *, dated: bool) -> list[int]:
    """Less the words that say whose and which day's messages are wanted, as others hold those."""
    names = {word for _, name in index.speakers if name for word in terms.words(name)[:1]}
    if dated and query.relative and query.relative_span():
        when = set(terms.words(query.relative.wording))
        return sorted(term for term, word in query.words.items() if word not in names | when)
    return sorted([term for term, word in query.words.items() if word not in names] or query.words)
