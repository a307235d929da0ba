"""Extracts ranking features other than the topic from text: the speaker, questions and dates."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from enum import IntFlag

from memory.indexing.words import extract_terms

DAY = timedelta(days=1)


class Trait(IntFlag):
    """Boolean features of a passage. The values are stored in `Passage.card`."""

    QUESTION = 1
    MENTIONS_TIME = 2


_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTHS.split(), 1)}
_MONTH = "|".join([*_MONTHS.split(), "sept", *_MONTH_NUMBERS])
_DAY = r"\d\d?(?!\d)"
_WRITTEN_DATE = re.compile(
    rf"\b(?:(?P<day_before>{_DAY})(?:st|nd|rd|th)? (?:of )?|(?P<prefix>in|of|during|last|early|late) )?"
    rf"(?P<month>{_MONTH})\b\.?(?: (?P<day_after>{_DAY})(?:st|nd|rd|th)?)?(?:,? ?(?P<year>(?:19|20)\d\d)\b)?"
)
_YEAR_FIRST = re.compile(r"(?<!\d)((?:19|20)\d\d)[-/年](\d\d?)(?:[-/月](\d\d?))?(?!\d)")
_YEAR_LAST = re.compile(r"\b(\d\d?)[./](\d\d?)[./]((?:19|20)\d\d)\b")
_YEAR = re.compile(r"\b(?:in|of|during) ((?:19|20)\d\d)\b")
_RELATIVE_PERIODS = {"yesterday": (1, 1), "last week": (13, 3), "last month": (60, 14)}
_SPEAKER = re.compile(r"([^\W\d][\w.' -]{0,30})[:：]\s")
_TIME_EXPRESSION = re.compile(
    r"\b(yesterday|today|tonight|tomorrow|ago|recently|since|(mon|tues|wednes|thurs|fri|satur|sun)day"
    rf"|(last|next|this|past) (week|weekend|month|year|night|morning|spring|summer|autumn|fall|winter)"
    rf"|(19|20)\d\d|{_MONTHS.replace('may ', '').replace(' ', '|')})\b",
    re.IGNORECASE,
)
_TIME_QUESTION = re.compile(
    r"\b(when (did|was|is|will|do|does|were|are)|how long|(what|which) (year|month|day|date|time))\b",
    re.IGNORECASE,
)


def extract_speaker_term(content: str) -> int:
    """Return the term of the speaker's name in a transcript line such as `Ada: hello`, or -1 if there is none."""
    label = _SPEAKER.match(content)
    name_terms = extract_terms(label[1]) if label and len(label[1].split()) <= 3 else []
    return name_terms[0] if name_terms else -1


def detect_traits(text: str) -> int:
    """Return the `Trait` flags of `text`."""
    is_question = text.rstrip().endswith(("?", "？", "؟"))
    return Trait.QUESTION * is_question | Trait.MENTIONS_TIME * bool(_TIME_EXPRESSION.search(text))


def is_time_question(query: str) -> bool:
    """Return whether `query` asks for a date, a time or a duration."""
    return bool(_TIME_QUESTION.search(query))


def extract_periods(query: str, now: datetime) -> list[tuple[datetime, datetime]]:
    """Return the `(start, end)` of each date range that `query` mentions, relative to `now`."""
    query = query.lower()
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    periods = [
        (today - max_days_ago * DAY, today - (min_days_ago - 1) * DAY)
        for phrase, (max_days_ago, min_days_ago) in _RELATIVE_PERIODS.items()
        if phrase in query
    ]
    for year, month, day in _parse_dates(query, now):
        with suppress(ValueError):  # an invalid date
            start = datetime(year, month or 1, day or 1, tzinfo=UTC)
            periods.append((start, start + DAY * (1 if day else 31 if month else 365)))
    return periods


def _parse_dates(query: str, now: datetime) -> list[tuple[int, int, int]]:
    """Return `(year, month, day)` for each date in `query`, with 0 for an omitted component."""
    dates = [(int(year), int(month), int(day or 0)) for year, month, day in _YEAR_FIRST.findall(query)]
    for first, second, year in _YEAR_LAST.findall(query):  # day-first or month-first
        dates += [(int(year), int(first), int(second)), (int(year), int(second), int(first))]
    for date in _WRITTEN_DATE.finditer(query):
        month, day = _MONTH_NUMBERS[date["month"][:3]], int(date["day_before"] or date["day_after"] or 0)
        if date["year"]:
            dates.append((int(date["year"]), month, day))
        elif day or date["prefix"]:  # a bare "may" or "march" is seldom a month
            dates += [(now.year - years_ago, month, day) for years_ago in range(5)]
    return dates or [(int(year), 0, 0) for year in _YEAR.findall(query)]
