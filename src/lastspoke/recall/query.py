"""What a query asks for: its terms, the dates that it names and whom it is about."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from lastspoke.recall import terms
from lastspoke.recall.dates import NamedDate, find_dates

Speaker: TypeAlias = tuple[str, str | None]  # a role and a name

_MOST_CHARS = 4000
_CHARS_BEFORE = 200
_CONTINUES = re.compile(
    r"\W*(?:(?:ok(?:ay)?|so|but)\W+)?(?:and|(?:what|how) about)\b", re.IGNORECASE
)
_ASKS = {"what", "when", "where", "which", "who", "whose", "why", "how"}
_POINTS = {"it", "its", "that", "those", "they", "them", "their", "there", "one", "ones", "other"}
_POINTS |= {"he", "him", "his", "she", "her", "else"}
_FIRST_PERSON = {"i", "me", "my", "mine", "myself"}
_ASSISTANT_SPOKE = re.compile(
    r"\b(?:did you (?:say|tell|give|recommend|suggest|mention|advise|propose|offer)"
    r"|you (?:said|told|gave|recommended|suggested|mentioned|advised|proposed|offered)"
    r"|your (?:advice|recommendation|suggestion)s?)\b",
    re.IGNORECASE,
)


class Query(NamedTuple):
    text: str
    words: dict[int, str]  # by term, in the query's order
    dates: list[NamedDate]

    @classmethod
    def read(cls, text: str, *, said_before: Sequence[str] = ()) -> "Query":
        if said_before and _is_follow_up(text):
            text = " ".join([*(each[:_CHARS_BEFORE] for each in said_before[-2:]), text])
        if len(text) > _MOST_CHARS:  # a question about a pasted text comes before it or after it
            text = f"{text[: _MOST_CHARS // 2]} {text[-_MOST_CHARS // 2 :]}"
        content = terms.content_words(text)
        return cls(
            text, dict(zip(terms.hash_words(content), content, strict=True)), find_dates(text)
        )

    def named_speakers(self, speakers: Iterable[Speaker]) -> set[Speaker]:
        """Who the query asks about, if that is just one person."""
        speakers = list(speakers)
        if _ASSISTANT_SPOKE.search(self.text):
            return {speaker for speaker in speakers if speaker[0] == "assistant"}
        words = set(terms.words(self.text))
        named: set[Speaker] = {
            (role, name) for role, name in speakers if name and words & set(terms.words(name)[:1])
        }
        if len({name for _, name in named}) > 1:
            return set()
        if words & _FIRST_PERSON and not named:
            return {speaker for speaker in speakers if speaker[0] == "user"}
        return named


def _is_follow_up(text: str) -> bool:
    """A question too short to stand alone: "and the other one?", "when was that?", "why?"."""
    if len(text) > _CHARS_BEFORE or len(terms.content_words(text)) > 2:
        return False
    words = terms.words(text)
    asks = "?" in text or not _ASKS.isdisjoint(words[:2])
    alone = len(words) == 1 and words[0] in _ASKS
    return bool(_CONTINUES.match(text)) or alone or (asks and not _POINTS.isdisjoint(words))
