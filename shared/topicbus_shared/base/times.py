"""Times as people write and read them, in this process's time zone unless another is given."""

import contextlib
import re
from datetime import date, datetime, time, timedelta, tzinfo

from topicbus_shared.base.errors import ConfigError

_UNIT = r"([smhdw]|secs?|seconds?|mins?|minutes?|hrs?|hours?|days?|wks?|weeks?)"
_DURATION = rf"(\d{{1,6}}(?:\.\d+)?)\s*{_UNIT}(?![a-z])\s*"
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
PART_OF_DAY = "morning|afternoon|evening|night"
CLOCK = r"(?:\d\d?(?:[:.]\d\d)?(?: ?[ap]\.?m\.?)?|noon|midnight)"
_DAY = r"\b(today|tomorrow|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|\d{4}-\d\d-\d\d)(?![a-z])"
_MORNING = time(9)  # What a day alone means.
_NIGHT_ENDS = time(6)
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
    (r"(?<=\d) o.?clock\b", ":00"),
    (r"(?:^|(?<= ))(0\d)([0-5]\d)$", r"\1:\2"),
    (r"^(until|till|til|at) (\d\d?)h?$", r"\2:00"),
    (r"^(for|in(?! the)|after|until|till|til) ", ""),
    (r"^half an hour$", "30m"),
    (r"^an? ", "1 "),
    (r"^(\d{1,6}|\d+ ?h ?\d\d?)$", r"\1m"),  # A number with no unit counts minutes.
    (r"\btonight\b", "this night"),
    (rf"({CLOCK}) ((?:in the|at|this) (?:{PART_OF_DAY}))$", r"\2 \1"),
    (r"\bthis night\b", "today night"),
    (r"\bnext week\b", "next monday"),
    (r"\b(at|on|this|in the) ", ""),
    (r"^(.+) (next [a-z]+)$", r"\2 \1"),
)
_EXAMPLES = "Write 2h, 30 (minutes), 9am, 18:00, tomorrow, monday 9:30 or 2030-01-31 18:00."
_FARTHEST_S = 3650 * 86_400

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH = rf"(?:{'|'.join(name[:3] for name in _MONTHS)})[a-z]*\.?"
_DAY_OF_MONTH = r"\d\d?(?:st|nd|rd|th)?(?![\d:])"
_NAMED_DATE = rf"(?:{_MONTH} {_DAY_OF_MONTH}|{_DAY_OF_MONTH}(?:\.| of)? {_MONTH})(?: \d{{4}})?"
_PAST_DAY = (
    r"\b(today|yesterday|start of (?:month|year)|\d{4}[/-]\d\d?[/-]\d\d?"
    r"|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
    rf"|{_NAMED_DATE})(?![a-z])"
)
# "Since this morning" must include all of it.
_PART_STARTS = {"morning": time(4), "afternoon": time(12), "evening": time(17), "night": time(17)}
_PAST_REWORDINGS = (
    (r"\s+", " "),
    (r"^last night$", "yesterday night"),
    (r"^this week$", "monday"),
    (r"^this (month|year)$", r"start of \1"),
    (r"^(in )?(the )?(last|past) (minute|hour|day|week|month|year)$", r"1 \4"),
    (r"^(in )?(the )?(last|past) (?=\d+ ?[a-z])", ""),
)
_PAST_EXAMPLES = "Write 2h, 3 days, 9am, yesterday, monday 9:30, Jan 31 or 2025-01-31 18:00."


def parse_when(text: str, now: float, zone: tzinfo | None = None) -> float:
    """Parses a duration, or a day, a time of day or both. Returns a Unix time."""
    try:
        when = _parse(_reworded(text), now, zone)
    except (ValueError, OverflowError, OSError):
        raise ConfigError(f"{text[:60]!r} was not understood as a time. {_EXAMPLES}") from None
    if when >= now + _FARTHEST_S:
        raise ConfigError(f"{text[:60]!r} is more than ten years away. {_EXAMPLES}")
    return max(when, 0)


def parse_duration(text: str) -> float | None:
    """Reads a duration as seconds. Returns None for any other words."""
    return _seconds(_reworded(text))


def parse_since(text: str, now: float) -> float:
    """Parses the start of a period that ends now: a duration, or a day, a time of day or both."""
    words = re.sub(r"^(since|from)[\s=]+|\s+ago$", "", text.strip().lower())
    for pattern, replacement in (*_PAST_REWORDINGS, *_REWORDINGS):
        words = re.sub(pattern, replacement, words)
    try:
        when = _parse_past(words, now)
    except (ValueError, OverflowError, OSError):
        raise ConfigError(f"{text[:60]!r} was not understood as a time. {_PAST_EXAMPLES}") from None
    if when > now:
        raise ConfigError(f"{text[:60]!r} is in the future. {_PAST_EXAMPLES}")
    return max(when, 0)


def show_when(when: float, now: float, zone: tzinfo | None = None) -> str:
    """Formats a Unix time briefly: with no day if it is today, and with a weekday if it is near."""
    days = abs(when - now) / 86_400
    is_today = datetime.fromtimestamp(when, zone).date() == datetime.fromtimestamp(now, zone).date()
    return datetime.fromtimestamp(when, zone).strftime(
        "%H:%M" if is_today else "%a %H:%M" if days < 6 else "%Y-%m-%d %H:%M"
    )


def show_date(when: float, now: float, zone: tzinfo) -> str:
    """Formats a Unix time in a zone, always with its day."""
    at, today = datetime.fromtimestamp(when, zone), datetime.fromtimestamp(now, zone).date()
    near = {-1: "yesterday", 0: "today", 1: "tomorrow"}.get((at.date() - today).days)
    day = near or f"{at:%a} {at.day} {at:%b}{f' {at.year}' * (at.year != today.year)}"
    return f"{day} {at:%H:%M}"


def show_wait(seconds: float) -> str:
    """Says how far off a time is."""
    if seconds < 90:
        return f"in {int(seconds)} s" if seconds >= 1 else "in a moment"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        return f"in {round(hours / 24):,} days"
    return "in" + f" {hours} h" * bool(hours) + f" {minutes} min" * bool(minutes)


def show_age(when: float, now: float) -> str:
    """Says roughly how long ago a Unix time was."""
    for unit, unit_s in (("d", 86_400), ("h", 3600), ("min", 60)):
        if now - when >= unit_s:
            return f"{(now - when) // unit_s:.0f} {unit} ago"
    return "under a minute ago"


def _reworded(text: str) -> str:
    words = text.strip().lower()
    for pattern, replacement in _REWORDINGS:
        words = re.sub(pattern, replacement, words)
    return words


def _seconds(words: str) -> float | None:
    if not re.fullmatch(f"(?:{_DURATION})+", words):
        return None
    return sum(float(count) * _UNIT_S[unit[0]] for count, unit in re.findall(_DURATION, words))


def _parse(text: str, now: float, zone: tzinfo | None = None) -> float:
    if (seconds := _seconds(text)) is not None:
        return now + seconds
    with contextlib.suppress(ValueError):
        exact = datetime.fromisoformat(text.upper())
        return exact.replace(tzinfo=exact.tzinfo or zone).timestamp()
    is_next, text = text.startswith("next "), text.removeprefix("next ")
    if found := re.search(rf"(?<![\w:.])(?:{_NAMED_DATE})(?![a-z])", text):
        text = text.replace(found[0], str(_coming_date(found[0], datetime.fromtimestamp(now, zone).date())))
    day = found[0] if (found := re.search(_DAY, text)) else ""
    rest = text.replace(day, "", 1).strip()
    clock = parse_time_of_day(rest) if rest or day in ("", "today") else _MORNING
    local_now = datetime.fromtimestamp(now, zone)
    today = datetime.combine(local_now, clock, zone)
    if not day:
        days = int(today.timestamp() <= now)
    elif day[0].isdigit():
        days = (date.fromisoformat(day) - today.date()).days
    elif day in ("today", "tomorrow"):
        days = int(day == "tomorrow")
    else:
        days = (parse_weekday(day) - today.weekday()) % 7
        if not days and (is_next or not rest or today.timestamp() <= now):
            days = 7
    is_this_night = day == "today" and local_now.time() < min(clock, _NIGHT_ENDS)
    is_next_date = bool(day) and is_after_midnight(rest) and not is_this_night
    return (today + timedelta(days=days + is_next_date)).timestamp()


def _coming_date(day: str, today: date) -> date:
    """Finds the next date that words such as "jan 31" can mean."""
    month, number, year = _read_named_date(day)
    return date(year or today.year + ((month, number) < (today.month, today.day)), month, number)


def _read_named_date(day: str) -> tuple[int, int, int | None]:
    """Reads its month, its day and any year."""
    numbers, name = re.findall(r"\d+", day), re.findall(r"[a-z]{3,}", day)[0]
    [month] = (number for number, each in enumerate(_MONTHS, 1) if each.startswith(name))
    return month, int(numbers[0]), int(numbers[1]) if numbers[1:] else None


def _parse_past(text: str, now: float) -> float:
    if re.fullmatch(f"(?:{_DURATION})+", text):
        return 2 * now - _parse(text, now)
    if found := re.fullmatch(r"(\d{1,3}) ?(mo|months?|y|yrs?|years?)", text):
        return now - int(found[1]) * (30 if found[2][0] == "m" else 365) * 86_400
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text.upper()).timestamp()
    today = datetime.fromtimestamp(now).date()
    is_last, text = text.startswith("last "), text.removeprefix("last ")
    day = found[0] if (found := re.search(_PAST_DAY, text)) else ""
    rest = text.replace(day, "", 1).strip()
    clock = _PART_STARTS.get(rest) or (parse_time_of_day(rest) if rest or not day else time(0))
    if day:
        return datetime.combine(_past_date(day, today, is_last=is_last), clock).timestamp()
    when = datetime.combine(today, clock)
    return (when - timedelta(days=when.timestamp() > now)).timestamp()


def _past_date(day: str, today: date, *, is_last: bool) -> date:
    """Finds the latest date that these words can mean. A weekday can be today, unless it `is_last`."""
    if day in ("today", "yesterday"):
        return today - timedelta(days=day == "yesterday")
    if day.startswith("start of"):
        return today.replace(month=1 if day.endswith("year") else today.month, day=1)
    if re.fullmatch(r"[\d/-]+", day):
        return date(*map(int, re.split("[/-]", day)))
    if re.search(r"\d", day):
        month, number, year = _read_named_date(day)
        return date(year or today.year - ((month, number) > (today.month, today.day)), month, number)
    return today - timedelta(days=(today.weekday() - parse_weekday(day)) % 7 or 7 * is_last)


def parse_weekday(word: str) -> int:
    """Parses a day's name or its start, as 0 for Monday. Raises `ValueError` for anything else."""
    [weekday] = (number for number, name in enumerate(WEEKDAYS) if name.startswith(word))
    return weekday


def is_after_midnight(text: str) -> bool:
    """Checks for a time of day such as "night 2", which on a Friday means Saturday's date."""
    return text.startswith(("night ", "midnight")) and parse_time_of_day(text) < time(12)


def parse_time_of_day(text: str) -> time:
    """Parses 9, 9:30, 9.30pm, noon or "evening 7". Raises `ValueError` for anything else."""
    if not (found := re.fullmatch(rf"({PART_OF_DAY}) +({CLOCK})", text)):
        return _parse_clock(text)
    part, at = found[1], _parse_clock(found[2])
    if "m" in found[2] or part == "morning":
        return at
    if part == "night" and at.hour == 12:
        return at.replace(hour=0)
    first_pm_hour = _NIGHT_ENDS.hour if part == "night" else 1
    return at.replace(hour=at.hour + 12) if first_pm_hour <= at.hour < 12 else at


def _parse_clock(text: str) -> time:
    if text in _NAMED_TIMES:
        return _NAMED_TIMES[text]
    found = re.fullmatch(r"(\d\d?)(?:[:.](\d\d))? ?(?:([ap])\.?m\.?)?", text)
    if found is None or (found[3] and not 1 <= int(found[1]) <= 12):
        raise ValueError(text)
    hour = int(found[1]) % 12 + 12 * (found[3] == "p") if found[3] else int(found[1])
    return time(hour, int(found[2] or 0))
