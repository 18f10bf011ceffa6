"""Time zones by name. Their libraries are imported on first use, since most processes need none."""

import contextlib
import functools
import re
import warnings
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from topicbus_shared.base.errors import ConfigError

_REGIONS = "africa|america|antarctica|arctic|asia|atlantic|australia|etc|europe|indian|pacific|us|canada"
_OFFSET = r"(?:utc|gmt)(?:([+-])(\d\d?)(?::?([0-5]\d))?)?"
# People say EST all year round, and mean the clocks of New York.
_ABBREVIATIONS = {
    **dict.fromkeys(("et", "est", "edt"), "America/New_York"),
    **dict.fromkeys(("pt", "pst", "pdt"), "America/Los_Angeles"),
    **dict.fromkeys(("cet", "cest"), "Europe/Berlin"),
    "jst": "Asia/Tokyo",
}
_AMBIGUOUS = ("ct", "cst", "cdt", "mt", "mst", "mdt", "ist", "bst", "eet", "eest", "aest", "aedt", "msk")
_ZONE_WORD = re.compile(
    rf"(?:{_REGIONS})/[\w/+-]+|{_OFFSET}|{'|'.join((*_ABBREVIATIONS, *_AMBIGUOUS)).upper()}", re.IGNORECASE
)


def looks_like_zone(word: str) -> bool:
    """Checks whether a word after a time is meant as its zone. A city alone could be the start of a text."""
    is_folder = word.startswith(("etc/", "us/"))
    return bool(_ZONE_WORD.fullmatch(word)) and not is_folder and (len(word) > 2 or word.isupper())


def zone_name(typed: str) -> str:
    """Finds the zone that a user means by Europe/Berlin, new york or UTC+2."""
    word = "_".join(typed.lower().replace("−", "-").split())
    if (found := re.fullmatch(_OFFSET, word.replace("_", ""))) and int(found[2] or 0) <= 14:
        return f"UTC{found[1]}{int(found[2]):02}:{found[3] or '00'}" if found[1] else "UTC"
    if name := _ABBREVIATIONS.get(word) or _names().get(word):
        return name
    raise ConfigError(
        f"{typed[:60]!r} is not a time zone, or could mean several. "
        "Write one such as Europe/Berlin, America/Chicago or UTC+2."
    )


def load_zone(name: str) -> tzinfo:
    """Loads a zone by a name that this module gave."""
    import zoneinfo

    if found := re.fullmatch(_OFFSET, name.lower()):
        offset = timedelta(hours=int(found[2] or 0), minutes=int(found[3] or 0))
        return timezone(-offset if found[1] == "-" else offset) if offset else UTC
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ConfigError(f"This machine does not know the time zone {name}. Upgrade tzdata.") from None


def local_zone_name(now: float) -> str:
    """Names this process's zone. One that has no name is given by its present offset."""
    import tzlocal

    local = datetime.fromtimestamp(now).astimezone()
    with contextlib.suppress(LookupError, ValueError, OSError, ConfigError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        name = tzlocal.get_localzone_name()
        if name and datetime.fromtimestamp(now, load_zone(name)).utcoffset() == local.utcoffset():
            return "UTC" if name.endswith("UTC") else name
    return zone_name(f"UTC{local:%z}") if local.utcoffset() else "UTC"


@functools.cache
def _names() -> dict[str, str]:
    """Maps each zone's name, and its city, to that name."""
    import zoneinfo

    names = sorted(name for name in zoneinfo.available_timezones() if "/" in name)
    cities = (name for name in reversed(names) if not name.startswith(("Etc/", "US/", "Canada/", "Brazil/")))
    return {name.rpartition("/")[2].lower(): name for name in cities} | {name.lower(): name for name in names}
