"""Flags that describe a message's opening, such as whether it asks. Stored as one more term."""

import re

from lastspoke.recall.dates import find_relative
from lastspoke.recall.languages import LANGUAGES, UNCLEAR, Language
from lastspoke.store import entries

# The bits are the flags, then the number of the language, and then MOST_DAYS plus the days from
# when a message was said to when it speaks of.
PERSONAL, ASKS, DATED, CHANGES, MAY_CHANGE, VITAL = 1, 2, 4, 8, 16, entries.VITAL
LANGUAGE_SHIFT, LANGUAGE_MASK = 6, 63
DAYS_SHIFT, MOST_DAYS = 12, 16_000
NONE = PERSONAL | MOST_DAYS << DAYS_SHIFT  # for a message of nothing but stop words

QUESTION_MARK = re.compile("[?\uff1f\u061f]")
# Japanese, Chinese and Korean often end a question with a particle and no mark, and Greek's mark is
# a semicolon. Stored traits and disclosures depend on QUESTION_MARK, which is why it lacks these.
_UNMARKED_QUESTION = re.compile(
    r"[\u0386-\u03ce] ?[;\u037e]"
    r"|(?:(?<!そうで)[すんたう]か|[吗嗎]|(?<![没沒])什[么麼]|[습입합십]니까)[.\u3002]?\s*$"
)
FIRST_PERSON = re.compile(r"\b(?:i|my|me|we|our)\b", re.IGNORECASE)
# Facts that it is dangerous not to know.
VITAL_FACT = re.compile(
    r"all?[eé]r[gj]|аллерг|алерг|过敏|過敏|アレルギ|알레르기|حساسي|एलर्जी|anaphyla"
    r"|epipen|intoleran|co?eliac|diabet|insulin|epilep|asthma|pregnan|pacemaker"
    r"|blood thinner|anticoagul|warfarin|wheelchair|\b(?:deaf|blind)\b"
)

_OPENING_CHARS = 500
_DATED = re.compile(
    r"\b(?:ago|recently|since|tonight|(?:19|20)\d\d|january|february|march|april|june|july|august"
    r"|september|october|november|december)\b"
)
_CHANGES = re.compile(
    r"\b(?:(?<!right )(?<!for )now|nowadays|these days|no longer|any ?more|instead|going forward"
    r"|used to|correction|moved|changed|switched|swapped|updated|replaced|upgraded|downgraded"
    r"|traded|sold|quit|g[ai]ven? up|came off|cancell?ed|expired|relocated|transferred|retired"
    r"|promoted|divorced|separated|broke up|split up|died|passed away|make (?:it|that)"
    r"|my new|our new|in future|(?:as of|starting|from) (?:next|tomorrow|[a-z]{2,6}day))\b"
)
_MAY_CHANGE = re.compile(
    r"\b(?:new|another|different|actually|after all|since|moving|chang(?:e|ing)|switch(?:ing)?"
    r"|update|left|stopped|started|joined|became|gone|bought|married|(?:up|down|over) to)\b"
)


def has_question_sign(text: str) -> bool:
    """Whether the text has a question mark, or what another language uses in its place."""
    if QUESTION_MARK.search(text):
        return True
    return not text.isascii() and bool(_UNMARKED_QUESTION.search(text))


def pack_traits(text: str, language: Language) -> bytes:
    opening = text[:_OPENING_CHARS].lower()
    relative = find_relative(opening, language)
    flags = (
        PERSONAL * bool(language.is_foreign or FIRST_PERSON.search(opening))
        + ASKS * bool(QUESTION_MARK.search(opening))
        + DATED * bool(relative or _DATED.search(opening))
        + CHANGES * bool(_CHANGES.search(opening))
        + MAY_CHANGE * bool(_MAY_CHANGE.search(opening))
        + VITAL * bool(VITAL_FACT.search(opening))
    )
    return _pack(flags, language, max(relative.days, -MOST_DAYS) if relative else 0)


def pack_traits_of_action(language: Language) -> bytes:
    """Packs an action's traits: it was done for the user, and may undo an earlier action."""
    return _pack(PERSONAL | CHANGES, language, 0)


def language_in(packed_terms: bytes) -> Language:
    """Returns the language that a message's packed terms were made for."""
    number = int.from_bytes(packed_terms[-4:], "little") >> LANGUAGE_SHIFT & LANGUAGE_MASK
    return LANGUAGES[number] if number < len(LANGUAGES) else UNCLEAR


def _pack(flags: int, language: Language, days: int) -> bytes:
    bits = (
        flags | language.number << LANGUAGE_SHIFT | min(days, MOST_DAYS) + MOST_DAYS << DAYS_SHIFT
    )
    return bits.to_bytes(4, "little")
