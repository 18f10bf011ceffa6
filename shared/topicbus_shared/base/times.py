"""Times as people write and read them, in this process's time zone."""

import contextlib
import re
from datetime import date, datetime, time, timedelta

from topicbus_shared.base.errors import ConfigError

_UNIT = r"([smhdw]|secs?|seconds?|mins?|minutes?|hrs?|hours?|days?|wks?|weeks?)"
_DURATION = rf"(\d{{1,6}}(?:\.\d+)?)\s*{_UNIT}(?![a-z])\s*"
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY = r"\b(today|tomorrow|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|\d{4}-\d\d-\d\d)(?![a-z])"
_MORNING = time(9)  # What a day alone means.
_NAMED_TIMES = {
    "morning": _MORNING,
    "noon": time(12),
    "afternoon": time(14),
    "evening": time(18),
    "night": time(20),
    "midnight": time(0),
}
# Other ways to say a thing, and the one way that is parsed. They are applied in this order.
_REWORDINGS = (
    (r"\s+", " "),
    (r"(?<=\d),(?=\d\d?(?!\d))", "."),
    (r"(,| and\b) ?", " "),
    (r"^(until|till|til|at) (\d\d?)$", r"\2:00"),
    (r"^(for|in|until|till|til) ", ""),
    (r"^half an hour$", "30m"),
    (r"^an? ", "1 "),
    (r"^(\d{1,6}|\d+ ?h ?\d\d?)$", r"\1m"),  # A number with no unit counts minutes.
    (r"\btonight\b", "today night"),
    (r"\bnext week\b", "next monday"),
    (r"\b(at|on|this|in the) ", ""),
    (r"(afternoon|evening|night) ((?:[1-9]|1[01])(?:[:.]\d\d)?)$", r"\2pm"),
    (r"(morning|afternoon|evening|\bnight) (?=\d)", ""),
)
_EXAMPLES = "Write 2h, 30 (minutes), 9am, 18:00, tomorrow, monday 9:30 or 2030-01-31 18:00."
_FARTHEST_S = 3650 * 86_400


def parse_when(text: str, now: float) -> float:
    """Parses a duration, or a day, a time of day or both. Returns a Unix time."""
    words = text.strip().lower()
    for pattern, replacement in _REWORDINGS:
        words = re.sub(pattern, replacement, words)
    try:
        when = _parse(words, now)
    except (ValueError, OverflowError, OSError):
        raise ConfigError(f"{text[:60]!r} was not understood as a time. {_EXAMPLES}") from None
    if when >= now + _FARTHEST_S:
        raise ConfigError(f"{text[:60]!r} is more than ten years away. {_EXAMPLES}")
    return max(when, 0)


def show_when(when: float, now: float) -> str:
    """Formats a Unix time briefly: with no day if it is today, and with a weekday if it is near."""
    days = abs(when - now) / 86_400
    is_today = datetime.fromtimestamp(when).date() == datetime.fromtimestamp(now).date()
    return datetime.fromtimestamp(when).strftime(
        "%H:%M" if is_today else "%a %H:%M" if days < 6 else "%Y-%m-%d %H:%M"
    )


def _parse(text: str, now: float) -> float:
    if re.fullmatch(f"(?:{_DURATION})+", text):
        return now + sum(float(count) * _UNIT_S[unit[0]] for count, unit in re.findall(_DURATION, text))
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text.upper()).timestamp()
    is_next, text = text.startswith("next "), text.removeprefix("next ")
    day = found[0] if (found := re.search(_DAY, text)) else ""
    rest = text.replace(day, "", 1).strip()
    clock = _time_of_day(rest) if rest or day in ("", "today") else _MORNING
    today = datetime.combine(datetime.fromtimestamp(now), clock)
    if not day:
        days = int(today.timestamp() <= now)
    elif day[0].isdigit():
        days = (date.fromisoformat(day) - today.date()).days
    elif day in ("today", "tomorrow"):
        days = int(day == "tomorrow")
    else:
        [weekday] = (number for number, name in enumerate(_WEEKDAYS) if name.startswith(day))
        days = (weekday - today.weekday()) % 7
        if not days and (is_next or not rest or today.timestamp() <= now):
            days = 7
    ends_the_day = bool(day) and rest == "midnight"
    return (today + timedelta(days=days + ends_the_day)).timestamp()


def _time_of_day(text: str) -> time:
    """Parses 9, 9:30, 9.30pm or noon. Raises `ValueError` for anything else."""
    if text in _NAMED_TIMES:
        return _NAMED_TIMES[text]
    found = re.fullmatch(r"(\d\d?)(?:[:.](\d\d))? ?(?:([ap])\.?m\.?)?", text)
    if found is None or (found[3] and not 1 <= int(found[1]) <= 12):
        raise ValueError(text)
    hour = int(found[1]) % 12 + 12 * (found[3] == "p") if found[3] else int(found[1])
    return time(hour, int(found[2] or 0))
