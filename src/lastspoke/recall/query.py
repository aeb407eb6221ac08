"""Parses a query into its terms, exact literals, dates, and the speaker that it asks about."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple, TypeAlias

from lastspoke.messages.clock import Clock
from lastspoke.recall import terms
from lastspoke.recall.dates import NamedDate, Relative, find_dates, find_relative
from lastspoke.recall.languages import Language, language_of
from lastspoke.recall.literals import Literal, find_literals
from lastspoke.recall.traits import has_question_sign

Speaker: TypeAlias = tuple[str, str | None]  # a role and a name
Span: TypeAlias = tuple[datetime, datetime]

_MOST_CHARS = 4000
_REMARK_WORDS, _REMARK_TERMS = 3, 10  # a script without spaces has two terms for each character
_FIRST_PERSON = {"i", "me", "my", "mine", "myself"}
_ASSISTANT_SPOKE = re.compile(
    r"\b(?:(?:did|had|have) you (?:say|tell|give|recommend|suggest|mention|advise|propose|offer)"
    r"|you(?:'ve|'d| have| had)? (?:said|told|gave|recommended|suggested|mentioned|advised"
    r"|proposed|offered)"
    r"|your (?:advice|recommendation|suggestion)s?)\b",
    re.IGNORECASE,
)
_ASKS_WHEN = re.compile(
    r"\b(?:when|how long|what (?:date|day|month|year)|how many (?:days|weeks|months|years))\b",
    re.IGNORECASE,
)
# "I ran yesterday" tells of a day. Only a text such as "what did I say yesterday" asks about one.
_LOOKS_BACK = re.compile(
    r"\b(?:what|which|who|where|remind|remember|said|told|mentioned|talked|discussed|asked)\b",
    re.IGNORECASE,
)
_ASKS_BACK = re.compile(r"\b(?:what|which|who|where|when) \w+ (?:i|we|my|you)\b", re.IGNORECASE)
_ON_THE_PAST = re.compile(
    r"\b(?:did|was|were|had|remind|remember|so far|how (?:many|much|long)|ha(?:ve|s) (?:i|we|my)"
    r"|(?:i|we)(?:'ve| have) \w+ed|do you have"
    r"|(?:what|which|who|where|when)(?:'s| is| are| do| does)?(?: \w+)? (?:my|our|do i|am i))\b",
    re.IGNORECASE,
)
_PAST = re.compile(r"\b(?:did|was|were|had|said|told|\w{3,}ed)\b", re.IGNORECASE)
_LAST_TIME = re.compile(
    r"\b(?:(?<!the )last time|last time (?:we|i (?:called|rang|wrote|was here))"
    r"|(?:last|previous) (?:call|chat|conversation|session)|le(?:ft|ave) off"
    r"|(?:we|i) last (?:spoke|speak|talked|talk|chatted|called))\b",
    re.IGNORECASE,
)
_ABOUT_TALKING = """
    ask asked call called chat chatted conversation cover covered discuss discussed discussing go
    happened last leave left off pick previous rang recap remember remind said say session speak
    spoke summarise summarize talk talked talking tell time told went wrote
"""

_CHARS_BEFORE = 200
_CONTINUES = re.compile(r"\W*(?:(?:ok|okay|so|but)\W+)?(?:and|(?:what|how) about)\b", re.IGNORECASE)
_ASKS = {"what", "when", "where", "which", "who", "whose", "why", "how"}
_POINTS = {"it", "its", "that", "those", "they", "them", "their", "there", "one", "ones", "other"}
_POINTS |= {"he", "him", "his", "she", "her", "else"}

# Unlike stop words these are searched for, but an input with nothing else asks for no memory.
_PLEASANT = """
    absolutely afternoon agree agreed ahead amazing anyway appreciate appreciated awesome bit
    brilliant care certainly continue cool correct course day definitely done evening exactly
    excellent fair fantastic fine get go goes going good goodnight got gotcha great greetings hang
    hear help helpful helps hold huh indeed interesting keep know later let lot lovely make makes
    many maybe mhm mind minute moment morning much nah never nice night nothing one pardon perfect
    problem repeat right say sec second see sense soon sorry sound sounds still super take talk
    think today true understand understood wait weekend welcome well wonderful works worries yup
"""
_PLEASANTRIES = frozenset(_PLEASANT.split())


class Query(NamedTuple):
    text: str  # with what was said before it, if it is a follow-up
    own: str  # the query's own text, without that
    words: dict[int, str]  # by term, in the query's order
    literals: list[Literal]
    dates: list[NamedDate]
    relative: Relative | None
    clock: Clock
    language: Language

    @classmethod
    def read(cls, text: str, clock: Clock, *, said_before: Sequence[str] = ()) -> "Query":
        if len(text) > _MOST_CHARS:  # a question about a pasted text comes before it or after it
            text = f"{text[: _MOST_CHARS // 2]} {text[-_MOST_CHARS // 2 :]}"
        own = text
        if said_before and _is_follow_up(own):
            text = " ".join([*(each[:_CHARS_BEFORE] for each in said_before[-2:]), own])
        content = terms.content_words(text)
        words = dict(zip(terms.hash_words(content), content, strict=True))
        language = language_of(text)
        dates, relative = find_dates(own), find_relative(own, language)
        return cls(text, own, words, find_literals(own), dates, relative, clock, language)

    @property
    def is_small_talk(self) -> bool:
        if self.language.is_foreign and self.is_pleasantry_in(self.language):
            return True
        asks_back = _ASKS_BACK.search(self.own) or self.relative_span()
        return _PLEASANTRIES.issuperset(self.words.values()) and not (self.words and asks_back)

    def is_pleasantry_in(self, language: Language) -> bool:
        """Whether the query is small talk in this language. Always False for English.

        A question counts only if all of its words are greetings, as in "¿Qué tal?".
        """
        if not language.is_foreign:
            return False
        words = set(self.words.values()) - terms.greeting_words(language)
        if self.is_question or self.relative:
            return not words
        # A comma sets off a word of assent, as in "Vale, gracias".
        closing = set(terms.words(self.own.partition(",")[2]))
        is_thanks = closing and closing <= terms.greeting_words(language)
        others = words - terms.minor_words(language) - _PLEASANTRIES
        return len(others) <= bool(is_thanks and self.is_remark)

    @property
    def is_remark(self) -> bool:
        """Whether the query is a few words that are not a question."""
        is_short = len(self.own.split()) <= _REMARK_WORDS and len(self.words) <= _REMARK_TERMS
        return is_short and not self.is_question

    @property
    def is_question(self) -> bool:
        return has_question_sign(self.own)

    @property
    def asks_assistant(self) -> bool:
        return bool(_ASSISTANT_SPOKE.search(self.text))

    @property
    def looks_back(self) -> bool:
        """Whether the query asks about what was said or done, rather than for something new."""
        has_reference = self.asks_assistant or any(each.is_identifier for each in self.literals)
        return bool(
            has_reference or self.dates or self.relative_span() or _ON_THE_PAST.search(self.own)
        )

    @property
    def asks_when(self) -> bool:
        return bool(_ASKS_WHEN.search(self.own))

    @property
    def asks_last_time(self) -> bool:
        return bool(_LAST_TIME.search(self.own))

    @property
    def asks_only_last_time(self) -> bool:
        """Whether the query asks for the last conversation as a whole, and names no subject."""
        if not self.asks_last_time:
            return False
        return set(terms.content_words(self.own)) - set(_ABOUT_TALKING.split()) <= _PLEASANTRIES

    def relative_span(self) -> Span | None:
        """Returns the period that the query asks about, as in "last week", by the user's clock."""
        relative = self.relative
        if not relative or relative.steps > 0:
            return None
        may_be_ahead = not relative.steps or f"on {relative.unit}" in self.own.lower()
        if may_be_ahead and not _PAST.search(self.own):
            return None
        tells = len(self.words) > 5 or _PAST.search(self.own) or "i" in terms.words(self.own)
        if tells and not (self.is_question or _LOOKS_BACK.search(self.own)):
            return None
        return relative.span(self.clock.now)

    def terms_in(self, texts: Iterable[list[str]]) -> list[set[int]]:
        """Returns the query's terms that occur among each list of words, in any inflected form."""
        by_stem: dict[int, list[int]] = {}
        stems = terms.hash_words(list(self.words.values()), self.language)
        for term, stem in zip(self.words, stems, strict=True):
            by_stem.setdefault(stem, []).append(term)
        held = (by_stem.keys() & terms.hash_words(words, self.language) for words in texts)
        return [{term for stem in its for term in by_stem[stem]} for its in held]

    def identifiers_in(self, text: str) -> list[str]:
        return [each.text for each in self.literals if each.is_identifier and each.is_in(text)]

    def is_about_others(self, speakers: Iterable[Speaker]) -> bool:
        """Whether the query names a speaker, or asks what the assistant said."""
        names = terms.first_words(name for _, name in speakers)
        return self.asks_assistant or not names.isdisjoint(self.words.values())

    def named_speakers(self, speakers: Iterable[Speaker]) -> set[Speaker]:
        """Returns the speakers that the query asks about, or none if it names several people."""
        speakers = list(speakers)
        if self.asks_assistant:
            return {speaker for speaker in speakers if speaker[0] == "assistant"}
        words = set(terms.words(self.text))
        named: set[Speaker] = {
            (role, name) for role, name in speakers if words & terms.first_words([name])
        }
        if len({name for _, name in named}) > 1:
            return set()
        if words & _FIRST_PERSON and not named:
            return {speaker for speaker in speakers if speaker[0] == "user"}
        return named


def _is_follow_up(text: str) -> bool:
    """Whether a question is too short to stand alone, as "and the other one?" and "why?" are."""
    if len(text) > _CHARS_BEFORE or len(content := set(terms.content_words(text)) - {"one"}) > 2:
        return False
    if content and content <= _PLEASANTRIES:
        return False
    words = terms.words(text)
    asks = "?" in text or not _ASKS.isdisjoint(words[:2])
    alone = len(words) == 1 and words[0] in _ASKS
    return bool(_CONTINUES.match(text)) or alone or (asks and not _POINTS.isdisjoint(words))
