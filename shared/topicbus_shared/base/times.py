"""Times as people write and read them, in this process's time zone."""

import re
from datetime import datetime, time, timedelta

from topicbus_shared.base.errors import ConfigError

_DURATION = (
    r"(\d{1,6}(?:\.\d+)?)\s*([smhdw]|secs?|seconds?|mins?|minutes?|hrs?|hours?|days?|weeks?)(?![a-z])\s*"
)
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_MORNING = "09:00"  # What `tomorrow` alone means.
_FARTHEST_S = 3650 * 86_400


def parse_when(text: str, now: float) -> float:
    """Parses a duration, a time of day, `tomorrow`, or a date and time. Returns a Unix time."""
    try:
        when = _parse(re.sub(r"^(for|in|until)\s+", "", text.strip().lower()), now)
        if when < now + _FARTHEST_S:
            return max(when, 0)
    except (ValueError, OverflowError, OSError):
        pass
    raise ConfigError(
        f"{text[:60]!r} is not a time within ten years. Write 2h, 1h30m, 18:00, tomorrow or 2030-01-31 18:00."
    )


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
    if match := re.fullmatch(r"(tomorrow)?\s*(\d\d?:\d\d)?", text) if text else None:
        today = datetime.combine(
            datetime.fromtimestamp(now), time.fromisoformat((match[2] or _MORNING).zfill(5))
        )
        return (today + timedelta(days=bool(match[1]) or today.timestamp() <= now)).timestamp()
    return datetime.fromisoformat(text.upper()).timestamp()
