"""Parsers of single settings, as people write them. Each raises `ValueError` for a bad value."""

import math
import os
import re
from collections.abc import Callable
from urllib.parse import urlsplit

_ADDRESS = r"(\[[0-9A-Fa-f:]+\]|[A-Za-z0-9][A-Za-z0-9.-]*):[1-9][0-9]{0,4}"
MACHINE_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,39}"


def is_address(text: str) -> bool:
    """Checks that the text is a host and a port."""
    return bool(re.fullmatch(_ADDRESS, text)) and int(text.rpartition(":")[2]) < 2**16


def matching(pattern: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value.strip()):
            raise ValueError
        return value.strip()

    return parse


def one_of(*words: str) -> Callable[[object], str]:
    """Makes a parser of one of these words, in any case."""
    return lambda value: matching("|".join(words))(str(value).lower())


def url(value: object) -> str:
    address = matching(r"https?://[^\s?#]+")(value)
    parts = urlsplit(address)
    if not parts.hostname or parts.port == 0:
        raise ValueError
    return address.rstrip("/")


def proxy(value: object) -> str:
    """Parses a proxy's URL. Desktop proxy settings export SOCKS5 as `socks://`, so that is taken too."""
    address = re.sub(r"^socks:", "socks5:", matching(r"(https?|socks|socks5h?)://\S+")(value))
    parts = urlsplit(address)
    if not parts.hostname or (parts.port is None and address.startswith("socks")):
        raise ValueError
    return address


def integer(low: int, high: int) -> Callable[[object], int]:
    """Makes a parser of whole numbers from `low` to `high`. It refuses 0, which no id or limit can be."""

    def parse(value: object) -> int:
        parsed = int(str(value))
        if not low <= parsed <= high or parsed == 0:
            raise ValueError
        return parsed

    return parse


def number(low: float) -> Callable[[object], float]:
    def parse(value: object) -> float:
        parsed = float(str(value))
        if not math.isfinite(parsed) or parsed < low:
            raise ValueError
        return parsed

    return parse


user_id = integer(1, 2**53)


def switch(value: object) -> bool:
    word = one_of("true", "yes", "on", "1", "false", "no", "off", "0")(value)
    return word in ("true", "yes", "on", "1")


def title_style(value: object) -> str:
    match = re.fullmatch(
        r"(?:directory[-_ ])?(name|letter|snake|title)(?:[-_ ]case)?", str(value).strip().lower()
    )
    if match is None:
        raise ValueError
    return match[1]


def listen(value: object) -> str:
    """Parses `host:port`. A bare port, `:port` and `*:port` mean every interface."""
    text = re.sub(r"^(tcp://)?(\*?:|(?=[0-9]+$))", "0.0.0.0:", str(value).strip()).removeprefix("tcp://")
    if not is_address(address := text.replace("localhost:", "127.0.0.1:")):
        raise ValueError
    return address


def address(value: object) -> str:
    if not is_address(text := str(value).strip().removeprefix("tcp://")):
        raise ValueError
    return text


def directories(value: object) -> tuple[str, ...]:
    """Parses a list of directories, or one text that has them between colons, as PATH does."""
    listed = value if isinstance(value, list) else [part for part in str(value).split(os.pathsep) if part]
    return tuple(os.path.expanduser(matching(r"[^\0]+")(directory)) for directory in listed)


def user_ids(value: object) -> frozenset[int]:
    listed = value if isinstance(value, list) else re.findall(r"[^\s,\[\]]+", str(value))
    return frozenset(map(user_id, listed))
