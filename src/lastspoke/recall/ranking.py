"""Scores one user's messages against a query. Every statistic comes from that user alone."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lastspoke.messages.message import Place
from lastspoke.recall.hit import Signals
from lastspoke.recall.index import Index
from lastspoke.recall.query import Query
from lastspoke.store.dialect import from_micros, to_micros

Array: TypeAlias = NDArray[Any]

# The score, in standard deviations.
_K1, _B = 1.2, 0.5
_KEYWORDS, _MEANING = 0.4, 0.6
_NEIGHBOUR, _REACH = 0.15, 2
_BEST_IN_CONVERSATION, _WHOLE_CONVERSATION = 0.3, 0.1
_SPEAKER, _DATE = 2.0, 4.0
_DAY = 86_400_000_000
_DAYS_BEFORE, _DAYS_AFTER = 1, 4  # people talk about a day mostly after it

# Relevance. Standard scores always have a winner, so this is judged on absolute evidence: the
# cosine, plus the share of the query's terms that a message holds.
_COVERAGE = 0.4
_SHARE_OF_BEST = 0.5
_RARE = 0.05


def rank(
    index: Index,
    query: Query,
    vector: bytes | None,
    allowed: Array,
    limit: int,
    *,
    relevant_only: bool,
) -> list[tuple[Place, Signals]]:
    # In the order said, so that neighbours in a conversation are neighbours in every array.
    rows = np.flatnonzero(allowed)
    rows = rows[np.argsort(index.place.values[rows], kind="stable")]
    if not len(rows):
        return []
    places = index.place.values[rows]
    conversation = np.cumsum(np.diff(places >> 32, prepend=-1) != 0) - 1
    starts = np.flatnonzero(np.diff(conversation, prepend=-1))

    position = np.full(len(index), -1)
    position[rows] = np.arange(len(rows))
    found_in, which = index.occurrences(sorted(query.words))
    where, which = position[found_in][allowed[found_in]], which[allowed[found_in]]
    lengths = index.length.values[rows]
    keywords = _bm25(where, which, lengths, len(query.words))
    whole = _bm25(conversation[where], which, np.add.reduceat(lengths, starts), len(query.words))
    cosine = index.cosines(vector)[rows] if vector else np.full(len(rows), np.nan)
    embedded = ~np.isnan(cosine)

    # A message that is not embedded yet is judged by its keywords alone.
    wording = _z(keywords.score)
    meaning = wording.copy()
    meaning[embedded] = _z(cosine[embedded])
    base = _z(_KEYWORDS * wording + _MEANING * meaning)
    named = [index.speakers[speaker] for speaker in query.named_speakers(index.speakers)]
    speaker = np.isin(index.speaker.values[rows], named)
    date = _date_match(query, index.time.values[rows])
    score = (
        base
        + _NEIGHBOUR * _nearby(np.maximum(base, 0), conversation, _REACH)
        + _BEST_IN_CONVERSATION * np.maximum.reduceat(base, starts)[conversation]
        + _WHOLE_CONVERSATION * _z(whole.score)[conversation]
        + _SPEAKER * speaker
        + _DATE * date
    )

    bar = _bar(len(rows))
    by_keywords = np.where(keywords.rare | (keywords.coverage >= 0.5), bar, 0)
    evidence = np.where(embedded, cosine + _COVERAGE * keywords.coverage, by_keywords)
    convincing = (evidence >= bar) | (date == 1)
    # The answer to a matching question often shares no word with it.
    beside_match = _nearby(convincing, conversation, 1) > 0
    if relevant_only:
        plausible = evidence >= min(_SHARE_OF_BEST * evidence.max(), bar)
        wanted = (convincing | beside_match | plausible) & convincing.any()
    else:
        wanted = embedded | (whole.score[conversation] > 0) | (date > 0)

    candidates = np.flatnonzero(wanted)
    if len(candidates) > limit:
        candidates = candidates[
            score[candidates] >= np.partition(score[candidates], -limit)[-limit]
        ]
    best = candidates[np.lexsort((-candidates, -score[candidates]))][:limit]  # ties: the newest
    return [
        (
            Place(*divmod(int(places[at]), 1 << 32)),
            Signals(
                score=round(float(score[at]), 4),
                similarity=round(float(cosine[at]), 2) if embedded[at] else None,
                speaker=bool(speaker[at]),
                date=bool(date[at]),
                beside_match=bool(beside_match[at] and not convincing[at]),
            ),
        )
        for at in best
    ]


def _bar(messages: int) -> float:
    """The evidence that convinces. The more messages, the better the best chance match."""
    return min(0.24 + 0.027 * math.log(messages), 0.45)


class _Keywords(NamedTuple):
    score: Array
    coverage: Array  # the share of the query's weight that a text holds
    rare: Array  # whether it holds a query term that few others do


def _bm25(where: Array, which: Array, lengths: Array, terms: int) -> _Keywords:
    """`where` and `which` give the text and the query term of each occurrence."""
    texts, terms = len(lengths), max(terms, 1)
    pairs, frequency = np.unique(where * terms + which, return_counts=True)
    text, term = np.divmod(pairs, terms)
    holders = np.bincount(term, minlength=terms)
    weight = np.log1p((texts - holders + 0.5) / (holders + 0.5))
    damping = _K1 * (1 - _B + _B * lengths[text] / max(lengths.mean(), 1))
    gain = weight[term] * frequency * (_K1 + 1) / (frequency + damping)
    return _Keywords(
        score=np.bincount(text, gain, texts),
        coverage=np.bincount(text, weight[term], texts) / weight.sum(),
        rare=np.bincount(text, holders[term] <= max(_RARE * texts, 3), texts) > 0,
    )


def _z(values: Array) -> Array:
    spread = values.std() if len(values) else 0
    return (values - values.mean()) / spread if spread > 1e-9 else np.zeros(len(values))


def _nearby(values: Array, conversation: Array, reach: int) -> Array:
    """For each message, the sum over those within `reach` places in its conversation."""
    sums = np.zeros(len(values))
    for step in range(1, reach + 1):
        together = conversation[step:] == conversation[:-step]
        sums[step:] += values[:-step] * together
        sums[:-step] += values[step:] * together
    return sums


def _date_match(query: Query, times: Array) -> Array:
    """1 inside a date that the query names, fading to 0 around it."""
    match = np.zeros(len(times))
    if query.dates:
        last = from_micros(int(times.max())).year
        years = range(max(from_micros(int(times.min())).year, last - 30), last + 1)
        for start, end in {span for date in query.dates[:8] for span in date.spans(years)}:
            early = (to_micros(start) - times) / (_DAYS_BEFORE * _DAY)
            late = (times - to_micros(end)) / (_DAYS_AFTER * _DAY)
            match = np.maximum(match, np.clip(1 - np.maximum(early, late), 0, 1))
    return match
