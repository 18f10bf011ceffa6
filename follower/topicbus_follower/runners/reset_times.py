"""Reads when a usage limit ends from the words of an error."""

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_LEAD = r"\b(?:resets?|retry|try again)"
# "resets 11:30am (Asia/Colombo)", "resets Jan 2 at 3pm", "try again at Dec 29th, 2026 7:30 AM"
_CLOCK = re.compile(
    rf"{_LEAD}(?: at| on)? "
    r"(?:(?P<month>[a-z]{3})[a-z]* (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?:(?P<year>\d{4}),? )?(?:at )?)?"
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d))?\s?(?P<half>[ap])m\b(?: \((?P<zone>[\w/+-]+)\))?",
    re.IGNORECASE,
)
# "retry in 41.5s", "reset after 2h3m4s", "try again in 2 days 3 hours"
_AMOUNT = r"(\d{1,9}(?:\.\d+)?) ?(ms|d|h|m|s)(?:ays?|ours?|in(?:ute)?s?|ec(?:ond)?s?)?(?![a-z])"
_DELAY = re.compile(rf"{_LEAD} (?:in|after) ~?((?:{_AMOUNT},? ?)+)")
_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_JUST_PASSED_S = 3600  # A time this recent is taken to be over, and not to be tomorrow's.


def reset_time(words: str, now: float) -> float:
    """Finds the Unix time that the words name. Returns 0 if they name none, or one that has passed."""
    if delay := _DELAY.search(words.lower()):
        return now + sum(float(amount) * _UNIT_S[unit] for amount, unit in re.findall(_AMOUNT, delay[1]))
    if not (clock := _CLOCK.search(words)):
        return 0
    try:
        # The seconds are cut off, so the limit may last until the end of that minute.
        times = [moment.timestamp() + 60 for moment in _candidates(clock, now)]
    except (ValueError, OSError, ZoneInfoNotFoundError):  # No such day, time or zone.
        return 0
    if clock["month"]:
        meant = min(times, key=lambda time: abs(time - now))
    else:
        meant = min(time for time in times if time > now - _JUST_PASSED_S)
    return meant if meant > now else 0


def _candidates(clock: re.Match[str], now: float) -> list[datetime]:
    """Lists the moments near `now` that fit. With no zone, the agent used this machine's."""
    today = datetime.fromtimestamp(now, ZoneInfo(clock["zone"]) if clock["zone"] else None)
    hour = int(clock["hour"]) % 12 + (12 if clock["half"].lower() == "p" else 0)
    moment = today.replace(hour=hour, minute=int(clock["minute"] or 0), second=0, microsecond=0)
    if not clock["month"]:
        return [moment + timedelta(days=days) for days in (-1, 0, 1)]
    month, day = _MONTHS.index(clock["month"].lower()) + 1, int(clock["day"])
    years = [int(clock["year"])] if clock["year"] else {(today + timedelta(days)).year for days in (-1, 40)}
    return [moment.replace(year=year, month=month, day=day) for year in years]
