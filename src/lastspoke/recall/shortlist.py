"""The first pass, over all of one owner's messages. Every statistic comes from that owner alone."""

from typing import NamedTuple

import numpy as np

from lastspoke.recall import meaning, terms, traits
from lastspoke.recall.dates import find_relative
from lastspoke.recall.embedders.embedder import Asked
from lastspoke.recall.index import Array, Index
from lastspoke.recall.keywords import bm25
from lastspoke.recall.query import Query
from lastspoke.recall.weights import FIRST_PASS
from lastspoke.store.dialect import from_micros, to_micros
from lastspoke.store.entries import FIRST_NOTE

SIZE = 100

_DAY = 86_400_000_000
_DAYS_BEFORE, _DAYS_AFTER = 1, 4  # people talk about a day mostly after it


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
    rows = rows[np.argsort(index.place.values[rows], kind="stable")]
    places, lengths = index.place.values[rows], index.length.values[rows]
    opens = np.diff(places >> 32, prepend=-1) != 0
    conversation, starts = np.cumsum(opens) - 1, np.flatnonzero(opens)

    flags = index.traits.values[rows]
    by_date = _by_date(query, index.time.values[rows], flags)
    searched = _terms(index, query, dated=bool(by_date["date"].any()))
    where, which = index.occurrences(searched, rows)
    keywords = bm25(where, which, lengths, len(searched))
    whole = bm25(conversation[where], which, np.add.reduceat(lengths, starts), len(searched)).score
    cosines, wording = meaning.cosines(index, asked), z(keywords.score)
    opening, anywhere = _z_or(cosines.opening[rows], wording), _z_or(cosines.closest[rows], wording)
    match = z(0.4 * wording + 0.3 * opening + 0.3 * anywhere)

    positive, is_note = np.maximum(match, 0), places >> 32 > FIRST_NOTE
    signals = {
        "match": match,
        "meaning": opening,
        "meaning anywhere": anywhere,
        "near a match": _nearby(positive, opens),
        "answers a match": np.roll(positive * (flags & traits.ASKS > 0), 1) * ~opens,
        "best in its conversation": np.maximum.reduceat(match, starts)[conversation],
        "keywords in its conversation": z(whole)[conversation],
        "personal": (flags & traits.PERSONAL > 0) | is_note,
        "says when": flags & (traits.DATED * query.asks_when) > 0,
        **_by_speaker(index, query, rows),
        **by_date,
    }
    score = 1e-9 * np.arange(len(rows))  # ties go to the newest
    for name, weight in FIRST_PASS.items():
        score += weight * signals[name]
    for literal in query.literals:
        if literal.is_identifier and literal.terms.issubset(searched):
            score += 1000 * keywords.hold_all(list(map(searched.index, literal.terms)))

    findable = ~np.isnan(cosines.opening[rows]) | (whole > 0)[conversation]
    findable |= (signals["date"] > 0) | (signals["speaks of the date"] > 0)
    if not len(best := np.flatnonzero(findable & wanted[rows])):
        return None
    if len(best) > size:
        best = np.sort(best[np.argpartition(score[best], -size)[-size:]])
    signals = {name: values[best] for name, values in signals.items()}
    signals["early"] = ~is_note[best] / (1 + (best - starts[conversation[best]]) / 2)
    signals["brief"] = -np.log1p(lengths[best] / 100)
    held, chosen = keywords.held_by(best), rows[best]
    return Shortlist(
        among=len(rows),
        terms=searched,
        weight=keywords.weight / max(keywords.weight.sum(), 1e-9),
        entry=index.entry.values[chosen],
        place=places[best],
        time=index.time.values[chosen],
        speaker=index.speaker.values[chosen],
        position=best + 10 * conversation[best],
        signals=signals,
        held=held,
        rare=held @ keywords.rare,
        cosine=cosines.closest[chosen],
        passage=cosines.passage[chosen],
        vector=meaning.openings(index, chosen),
    )


def z(values: Array) -> Array:
    """Standard scores."""
    values = values - values.sum() / max(len(values), 1)
    spread = np.sqrt(np.einsum("i,i", values, values) / max(len(values), 1))
    return values / spread if spread > 1e-6 else np.zeros(len(values))


def _z_or(cosines: Array, otherwise: Array) -> Array:
    """A message that is not embedded yet is judged by its keywords alone."""
    scores, embedded = otherwise.copy(), ~np.isnan(cosines)
    scores[embedded] = z(cosines[embedded])
    return scores


def _terms(index: Index, query: Query, *, dated: bool) -> list[int]:
    """Less the words that say whose and which day's messages are wanted, as others hold those."""
    names = {word for _, name in index.speakers if name for word in terms.words(name)[:1]}
    if dated and query.relative_span() and (relative := find_relative(query.own)):
        when = set(terms.words(relative.wording))
        return sorted(term for term, word in query.words.items() if word not in names | when)
    return sorted([term for term, word in query.words.items() if word not in names] or query.words)


def _nearby(values: Array, opens: Array) -> Array:
    """For each message, the sum over those within two places in its conversation."""
    sums, joined = np.zeros(len(values)), ~opens[1:]
    for step, together in ((1, joined), (2, joined[1:] & joined[:-1])):
        sums[step:] += values[:-step] * together
        sums[:-step] += values[step:] * together
    return sums


def _by_speaker(index: Index, query: Query, rows: Array) -> dict[str, Array]:
    named, speakers = query.named_speakers(index.speakers), index.speaker.values[rows]
    is_named = np.array([each in named for each in index.speakers])
    is_user = np.array([not named and each == ("user", None) for each in index.speakers])
    # What the assistant answered seldom has the question's words, while the question has them all.
    strength = 2 if query.asks_assistant else 1
    return {"speaker": strength * is_named.take(speakers), "user": is_user.take(speakers)}


def _by_date(query: Query, times: Array, flags: Array) -> dict[str, Array]:
    """1 inside a time that the query names, fading to 0 around it."""
    spans = set(filter(None, [query.relative_span()]))
    if query.dates:
        last = from_micros(int(times.max())).year
        years = range(max(from_micros(int(times.min())).year - 1, last - 30, 1), last + 1)
        spans |= {span for date in query.dates[:8] for span in date.spans(years)}

    def match(when: Array) -> Array:
        best = np.zeros(len(when))
        for start, end in spans:
            early = (to_micros(start) - when) / (_DAYS_BEFORE * _DAY)
            late = (when - to_micros(end)) / (_DAYS_AFTER * _DAY)
            best = np.maximum(best, 1 - np.maximum(np.maximum(early, late), 0))
        return best

    spoken_of = np.zeros(len(times))
    if spans:
        days = (flags >> traits.DAYS_SHIFT).astype(np.int64) - traits.MOST_DAYS
        spoken_of[days != 0] = match((times + days * _DAY)[days != 0])
    return {"date": match(times), "speaks of the date": spoken_of}
