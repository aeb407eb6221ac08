"""Finds the days, months and years that a query names."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

_MONTHS = "january february march april may june july august september october november december"
_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTHS.split(), 1)}

_MONTH = f"(?P<month>{'|'.join([*_MONTHS.split(), 'sept', *_NUMBERS])})\\.?"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"

# The most exact first. 03/04/2026 is left alone, as it means different days in different places.
_PATTERNS = [
    re.compile(rf"\b{pattern}\b", re.IGNORECASE | re.ASCII)
    for pattern in (
        rf"{_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)",
        rf"{_DAY}\.(?P<month>\d{{1,2}})\.{_YEAR}",
        rf"{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?",
        rf"{_MONTH} (?:the )?{_DAY}(?:(?:, ?| ){_YEAR})?",
        rf"{_MONTH},? (?:of )?{_YEAR}",
        rf"(?:in|during|last|since|of) {_MONTH}",
        rf"(?:in|during|of) {_YEAR}",
    )
]


class NamedDate(NamedTuple):
    year: int | None
    month: int | None
    day: int | None

    def spans(self, years: Iterable[int]) -> Iterator[tuple[datetime, datetime]]:
        """Its start and end. A date with no year stands for that date in each of `years`."""
        for year in [self.year] if self.year else years:
            try:
                start = datetime(year, self.month or 1, self.day or 1, tzinfo=UTC)
                if self.day:
                    yield start, start + timedelta(days=1)
                elif self.month:
                    yield start, (start + timedelta(days=31)).replace(day=1)
                else:
                    yield start, start.replace(year=year + 1)
            except (ValueError, OverflowError):
                continue  # such as 30 February


def find_dates(query: str) -> list[NamedDate]:
    found = []
    for pattern in _PATTERNS:
        for match in pattern.finditer(query):
            year, month, day = map(match.groupdict().get, ("year", "month", "day"))
            found.append(NamedDate(_number(year), _number(month), _number(day)))
        query = pattern.sub("|", query)
    return found


def _number(text: str | None) -> int | None:
    if text is None:
        return None
    return int(text) if text.isdigit() else _NUMBERS[text[:3].lower()]
