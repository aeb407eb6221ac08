"""What a message's opening is like, whatever its subject. Stored as one more term."""

import re

from lastspoke.recall.dates import find_relative

# A packed term is TAG | flags | (days + MOST_DAYS) << DAYS_SHIFT, with the days from when a message
# was said to when it speaks of.
TAG = 0xFFFC0000
PERSONAL, ASKS, DATED = 1, 2, 4
DAYS_SHIFT, MOST_DAYS = 3, 16_000

_OPENING_CHARS = 500
_PERSONAL = re.compile(r"\b(?:i|my|me|we|our)\b")
_DATED = re.compile(
    r"\b(?:ago|recently|since|tonight|(?:19|20)\d\d|january|february|march|april|june|july|august"
    r"|september|october|november|december)\b"
)


def pack_traits(text: str) -> bytes:
    opening = text[:_OPENING_CHARS].lower()
    relative = find_relative(opening)
    flags = (
        PERSONAL * bool(_PERSONAL.search(opening))
        + ASKS * ("?" in opening)
        + DATED * bool(relative or _DATED.search(opening))
    )
    days = max(relative.days, -MOST_DAYS) if relative else 0
    return (TAG | flags | (days + MOST_DAYS) << DAYS_SHIFT).to_bytes(4, "little")
