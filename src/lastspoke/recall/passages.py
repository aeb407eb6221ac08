"""The parts of a long message: those that are embedded, and the one that is quoted."""

import re

from lastspoke.recall.query import Query
from lastspoke.recall.terms import terms

PASSAGE_CHARS = 500
_MOST_EMBEDDED = 32
_MOST_CHARS_READ = 100_000
_STRETCH = re.compile(r"\S.{0,200}?(?:[.!?](?=\s)|[。\n]|$)|\S.{0,160}\s|\S{1,200}", re.DOTALL)


def split(text: str) -> list[slice]:
    """Whole sentences where it can. A stored passage is known by its position in this list."""
    if len(text) <= PASSAGE_CHARS:
        return [slice(0, len(text))]
    spans: list[slice] = []
    for sentence in _STRETCH.finditer(text, 0, _MOST_CHARS_READ):
        if spans and sentence.end() - spans[-1].start <= PASSAGE_CHARS:
            spans[-1] = slice(spans[-1].start, sentence.end())
        elif len(spans) == _MOST_EMBEDDED:
            break
        else:
            spans.append(slice(*sentence.span()))
    return spans or [slice(0, PASSAGE_CHARS)]


def passage(query: Query, text: str, closest: int | None = None) -> str:
    """All of a short text. Of a long one, the passage that is `closest` in meaning.

    Keywords choose if there is none, or if it lacks an identifier that the text holds.
    """
    if len(text) <= PASSAGE_CHARS:
        return text
    spans = [] if closest is None else split(text)[closest : closest + 1]
    exact = query.identifiers_in(text)
    if spans and query.identifiers_in(text[spans[0]]) == exact:
        span = spans[0]
    else:
        span = _with_most_keywords(query, text)
    return f"{'… ' if span.start else ''}{text[span].strip()}{' …' if text[span.stop :] else ''}"


def _with_most_keywords(query: Query, text: str) -> slice:
    sentences = list(_STRETCH.finditer(text, 0, _MOST_CHARS_READ))
    held = [set(terms(sentence[0])) & query.words.keys() for sentence in sentences]
    best, span = (-1, -1, False), slice(0, 0)
    for first, opening in enumerate(sentences):
        last = first
        while (
            last + 1 < len(sentences)
            and sentences[last + 1].end() <= opening.start() + PASSAGE_CHARS
        ):
            last += 1
        run = slice(opening.start(), sentences[last].end())
        keywords = set().union(*held[first : last + 1])
        worth = (len(query.identifiers_in(text[run])), len(keywords), bool(held[first]))
        if worth > best:
            best, span = worth, run
    return span
