"""Reads a schedule's time as people type it, and finds where it ends and the prompt begins."""

import contextlib
import math
import re
from datetime import datetime
from typing import NamedTuple

from topicbus_leader.model.timing import MIN_INTERVAL_S, Timing
from topicbus_shared.base.errors import ConfigError, Rejected
from topicbus_shared.base.text import clip, plural
from topicbus_shared.base.times import (
    CLOCK,
    PART_OF_DAY,
    WEEKDAYS,
    is_after_midnight,
    parse_duration,
    parse_time_of_day,
    parse_weekday,
    parse_when,
)
from topicbus_shared.base.zones import load_zone, looks_like_zone, zone_name

EXAMPLES = (
    "Write in 2h, 18:30, tomorrow 9:00, monday 9am, every weekday 9:00, every 2 hours or a cron expression."
)

_MAX_CHARS = 200
_MAX_WORDS = 20
_MAX_INTERVAL_S = 3650 * 86_400
_QUOTES = "\"'`“”„‘’"
_OWN_ZONE = ("my", "local")
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_CRON_START = re.compile(
    rf"(?i)cron\b|[{_QUOTES}]?(?:@|(?!\d{{4}}-)(?:[\d*/,-]+\s+){{2}}(?:[\d*/,?-]+|lw?)(?!\S)|\*)"
)

_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_DAYS = rf"{_WEEKDAY}(?:-{_WEEKDAY})?"
_CLOCKS = rf"{CLOCK}(?:,{CLOCK})*"
# Other ways to say a thing, and the one way that is parsed. They are applied in this order.
_REWORDINGS = (
    (r" ?(, and |,| and | & ) ?", ","),
    (r"(?<=\d) o.?clock\b", ":00"),
    (rf"({_CLOCKS}) (?:in the|at) ({PART_OF_DAY})$", r"\2 \1"),
    (r"\b(at|on|the|in the) ", ""),
    (rf"({_WEEKDAY}) ?(?:-|–|to|through|thru) ?(?={_WEEKDAY})", r"\1-"),
    (r"\beach\b", "every"),
    (r"\b(daily|everyday)\b", "every day"),
    (r"\b(hour|night|week|month)ly\b", r"every \1"),
    (r"(?<!every )\b(weekday|weekend)s\b", r"every \1"),
    (r"^(?=[a-z]+days\b)", "every "),
    (r"\bevery (?=second$|minute$|hour$|week$)", "every 1 "),
    (r"\bevery half (an )?hour$", "every 30m"),
    (r"\b(week|work) ?days?\b", "mon-fri"),
    (r"\bweekends?\b", "sat-sun"),
    (rf"\bevery week (?={_WEEKDAY})", "every "),
    (rf"\bevery (?={PART_OF_DAY})", "every day "),
    (rf"^({_CLOCKS}) (every .*)", r"\2 \1"),
)
_REPEATING = re.compile(
    r"every (?:day|month(?: (?P<date>\d\d?)(?:st|nd|rd|th))?"
    rf"|(?P<days>{_DAYS}(?:[, /]{_DAYS})*))(?: (?P<part>{PART_OF_DAY}))?(?:[ ,](?P<clocks>{_CLOCKS}))?"
)
_DAY_SETS = {(0, 1, 2, 3, 4): "weekday", (0, 1, 2, 3, 4, 5, 6): "day"}

_COLON = re.compile(r"(?<!\d)[:：]|[:：](?!\d)")
_SEPARATOR = re.compile(r"[ \t]*(?:[-–—][ \t]+)?\s*")
# If the text begins like this, it is more likely the rest of a time that was not understood.
_MORE_TIME = re.compile(
    r"(?i)(?:(?:at|and|on|from|until|till|between|starting|except) (?:the )?)?"
    r"(?:\d+[:.h]\d|\d+ ?[ap]\.?m\b|\d+(?:st|nd|rd|th)\b|\d{4}-\d|o.clock\b|[*?](?!\S)|[ap]\.?m\b"
    r"|(?:today|tomorrow|tonight|noon|midnight|weekdays?|weekends?|(?:mon|tues|wednes|thurs|fri|satur|sun)days?)"
    r"(?![\w'’]))|(?:at|and|or|from|until|between) :?\d|every (?:\d|other|day|week|month|hour)"
    r"|(?:(?:in|for) (?:\d+|an?|one|two|three) ?|next )(?:min(?:ute)?|h|hour|day|week|month|year)s?\b"
    r"|(?:months?|years?|a half|on the hour|(?:on the )?last day)\b|\d+h\b|\d+[-/]\d|\+\d"
    r"|[012]\d[0-5]\d\b"
)
# If the time ends like this, its last word may as well be the text's first.
_DOUBTFUL_END = re.compile(r"(?i)(?:^|(?:\d\S*|and|day|days|tomorrow) )\d+\.?$|. (?:dai|night|week|month)ly$")


class ParsedTiming(NamedTuple):
    timing: Timing
    due_at: int  # The first occurrence.


class NotATime(Rejected):
    """The words are no time at all, unlike one that is past or too frequent."""


def parse(typed: str, now: float, zone: str) -> ParsedTiming:
    """Reads a time, which may end with a zone of its own. Raises `Rejected` if it cannot be used."""
    words, zone = _without_zone(typed, zone)
    if _CRON_START.match(words):
        return parse_cron(words, now, zone)
    words = words.lower().rstrip(",.;–— ")
    try:
        return _parse_repeating(words, now, zone) or _parse_once(words, now, zone)
    except (ConfigError, ValueError):
        raise NotATime(f"“{clip(typed.strip(), 60)}” was not understood as a time. {EXAMPLES}") from None


def parse_cron(typed: str, now: float, zone: str) -> ParsedTiming:
    from cronsim import CronSim, CronSimError

    words, zone = _without_zone(typed, zone)
    cron = re.sub(r"(?i)^cron\b", "", words).strip(f" {_QUOTES}")
    cron = _MACROS.get(cron.lower(), cron)
    advice = "Write five fields: minute, hour, day, month and weekday, as in 0 9 * * 1-5."
    if len(cron.split()) != 5:
        raise Rejected(f"“{clip(cron, 60)}” is not a cron expression. {advice}")
    try:
        meaning = CronSim(cron, datetime.fromtimestamp(now)).explain()
    except (CronSimError, ValueError, AssertionError) as error:
        cause = str(error).lower() if isinstance(error, CronSimError) else "bad field"
        raise Rejected(f"“{clip(cron, 60)}” has a {cause}. {advice}") from None
    return _first(Timing(zone, f"{clip(meaning[0].lower() + meaning[1:], 120)} ({cron})", (cron,)), now)


def split(typed: str, now: float, zone: str) -> tuple[ParsedTiming, int]:
    """Reads `WHEN TEXT`. Returns the time, and where TEXT begins.

    A colon or the line's end settles where the time ends. Without one, the time is the longest that can be
    read, and a boundary that is in doubt is refused.
    """
    line = typed[:_MAX_CHARS].partition("\n")[0]
    if colon := _COLON.search(line):
        head = line[: colon.start()]
        if not _CRON_START.match(head) or _cron_end(head) >= len(head.rstrip()):
            try:
                return parse(head, now, zone), _text_start(typed, colon.end())
            except NotATime:
                pass  # The colon is the text's own.
    ends = [word.end() for word in re.finditer(r"\S+", line)][:_MAX_WORDS]
    is_cron = bool(_CRON_START.match(line))
    for end in [_cron_end(line)] if is_cron else reversed(ends):
        head, rest = line[:end], line[end:].strip()
        try:
            parsed = parse(head, now, zone)
        except NotATime:
            continue
        if rest and (_MORE_TIME.match(rest) or (not is_cron and _DOUBTFUL_END.search(head))):
            raise Rejected(
                f"Nothing was scheduled: it is unclear whether the time is just “{head}”. "
                f"To settle that, put a colon after the time. {EXAMPLES}"
            )
        return parsed, _text_start(typed, end)
    raise Rejected(f"“{clip(line, 60)}” does not begin with a time. {EXAMPLES}")


def _text_start(typed: str, end: int) -> int:
    gap = _SEPARATOR.match(typed, end)
    return gap.end() if gap else end


def _cron_end(line: str) -> int:
    """Finds the end of a cron expression, with its zone if one follows."""
    words = list(re.finditer(r"\S+", line))
    first = int(words[0][0].lower() == "cron" and len(words) > 1)
    count = min(len(words), first + (1 if "@" in words[first][0] else 5))
    has_zone = count < len(words) and looks_like_zone(words[count][0])
    return words[count - 1 + has_zone].end()


def _without_zone(typed: str, zone: str) -> tuple[str, str]:
    if len(typed) > _MAX_CHARS:
        raise Rejected(f"A time is at most {_MAX_CHARS} characters. {EXAMPLES}")
    words = typed.split()
    for count in (2, 1) if words and words[-1].lower().rstrip(",.;") == "time" else ():
        place = " ".join(words[-1 - count : -1])  # As in "9am New York time".
        with contextlib.suppress(ConfigError):
            return " ".join(words[: -1 - count]), zone if place.lower() in _OWN_ZONE else zone_name(place)
    if len(words) > 1 and looks_like_zone(last := words[-1].strip("(),.;")):
        try:
            return " ".join(words[:-1]).strip(_QUOTES), zone_name(last)
        except ConfigError as error:
            raise Rejected(str(error)) from None
    return " ".join(words).strip(_QUOTES), zone


def _parse_once(words: str, now: float, zone: str) -> ParsedTiming:
    is_date = re.fullmatch(r"\d{4}-\d\d-\d\d", words)  # A snooze takes that as the day's start.
    due_at = parse_when(f"{words} morning" if is_date else words, now, load_zone(zone))
    if due_at < now:
        raise Rejected(f"“{words}” is in the past, in {zone}. Give a later time.")
    return ParsedTiming(Timing(zone, wait_s=math.ceil(parse_duration(words) or 0)), math.ceil(due_at))


def _parse_repeating(words: str, now: float, zone: str) -> ParsedTiming | None:
    """Returns None for words that do not repeat. Raises `ValueError` for those that do so unreadably."""
    for pattern, replacement in _REWORDINGS:
        words = re.sub(pattern, replacement, words)
    if not words.startswith("every "):
        return None
    if found := _REPEATING.fullmatch(words):
        return _first(_on_the_calendar(found, zone), now)
    if not words[-1].isalpha() or (every_s := parse_duration(words.removeprefix("every "))) is None:
        raise ValueError(words)
    if not MIN_INTERVAL_S <= every_s <= _MAX_INTERVAL_S:
        raise Rejected("A schedule repeats at most once a minute, and at least once in ten years.")
    timing = Timing(zone, f"every {_show_interval(round(every_s))}", every_s=round(every_s))
    return ParsedTiming(timing, math.ceil(now) + timing.every_s)


def _on_the_calendar(found: re.Match[str], zone: str) -> Timing:
    part, clocks = found["part"] or "", found["clocks"]
    typed = [f"{part} {clock}".lstrip() for clock in clocks.split(",")] if clocks else [part or "morning"]
    times = sorted(set(map(parse_time_of_day, typed)))
    date, weekdays, name = "*", "*", "day"
    if found["days"]:
        days = _weekdays(found["days"], later=all(map(is_after_midnight, typed)))
        weekdays = ",".join(str(day + 1) for day in days)
        name = _DAY_SETS.get(days) or ", ".join(WEEKDAYS[day][:3].title() for day in days)
    elif found[0].startswith("every month"):
        if not 1 <= int(date := found["date"] or "1") <= 31:
            raise ValueError(date)
        name = f"month on day {date}"
    crons = tuple(f"{at.minute} {at.hour} {date} * {weekdays}" for at in times)
    return Timing(zone, f"every {name} at {' and '.join(f'{at:%H:%M}' for at in times)}", crons)


def _weekdays(words: str, *, later: bool) -> tuple[int, ...]:
    """Reads days and spans of days. With `later`, it gives the day after each."""
    days: set[int] = set()
    for span in re.split("[, /]", words):
        ends = [parse_weekday(word.removesuffix("s")) for word in span.split("-")]
        days.update((ends[0] + step + later) % 7 for step in range((ends[-1] - ends[0]) % 7 + 1))
    return tuple(sorted(days))


def _first(timing: Timing, now: float) -> ParsedTiming:
    if (due_at := timing.next_after(now, 0)) is None:
        raise Rejected(f"No date matches {timing.crons[0]}.")
    return ParsedTiming(timing, due_at)


def _show_interval(seconds: int) -> str:
    units = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))
    unit, unit_s = next((unit, unit_s) for unit, unit_s in units if seconds % unit_s == 0)
    return unit if seconds == unit_s else plural(seconds // unit_s, unit)
