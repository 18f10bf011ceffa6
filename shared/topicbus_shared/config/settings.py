"""Settings: `config.toml`, overridden by variables, then flags. Every value is checked here."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.text import redact
from topicbus_shared.config import values as values
from topicbus_shared.config.file import read_text
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import Home

TOKEN_VARIABLES = ("TELEGRAM_BOT_TOKEN", "TOPICBUS_TOKEN")  # The later one wins.
AGENTS = ("claude", "codex", "gemini", "opencode", "pi")


class Settings(Struct, frozen=True):
    token: str = ""
    api_url: str = "https://api.telegram.org"
    proxy: str = ""
    owner: int | None = None
    allowed_users: frozenset[int] = frozenset()
    chat: int | None = None
    send_rate: float | None = None
    max_slots: int = 702
    frozen_after: float = 5.0
    title_style: str = "name"
    activity: str = "tools"
    rich_messages: bool = False
    dashboard: bool = True
    checkpoints: bool = True
    transcribe_command: str = ""
    exit_grace: float = 10.0
    topic_check: float = 60.0
    transcript_days: float = 365.0
    poll_timeout: int = 25
    request_timeout: float = 20.0
    log_level: str = "info"
    log_format: str = "text"
    max_download_mb: int = 20
    listen: str = ""
    metrics_port: int | None = None
    workspaces: tuple[FollowOptions, ...] = ()
    overrides: tuple[tuple[str, str], ...] = ()  # What came from variables and flags, less the token.

    def __repr__(self) -> str:
        return "Settings(...)"  # Never the token.

    @property
    def bot_id(self) -> int:
        return int(self.token.partition(":")[0])

    @property
    def chat_id(self) -> int | None:
        """Where topics are made. With no owner there is no such place."""
        return self.owner and (self.chat or self.owner)

    def allows(self, user_id: int) -> bool:
        return self.owner is not None and (user_id == self.owner or user_id in self.allowed_users)


def proxy_for(settings: Settings, env: Mapping[str, str]) -> str:
    """The setting, or else what the usual variables say. Those never apply to this machine itself."""
    api = urlsplit(settings.api_url)
    host = api.hostname or ""
    given = {name.lower(): value.strip() for name, value in sorted(env.items()) if value.strip()}
    spared = [each.lstrip(".") for each in re.split(r"[\s,]+", given.get("no_proxy", "")) if each]
    is_local = host in ("localhost", "::1") or host.startswith("127.")
    if settings.proxy or is_local or any(each in ("*", host) or host.endswith(f".{each}") for each in spared):
        return settings.proxy
    for name in (f"{api.scheme}_proxy", "all_proxy"):
        if url := given.get(name):
            return str(_parse("proxy", url if "://" in url else f"http://{url}", name.upper()))
    return ""


_KEYS: dict[str, tuple[Callable[[object], object], str]] = {
    "token": (
        values.matching(r"[1-9][0-9]{0,15}:[A-Za-z0-9_-]+"),
        "a token from @BotFather, like 123456:ABC-def",
    ),
    "api_url": (values.url, "an http:// or https:// address"),
    "proxy": (values.proxy, "an address like http://host:3128 or socks5://host:1080"),
    "owner": (values.user_id, "a numeric Telegram user id"),
    "allowed_users": (values.user_ids, "a list of numeric Telegram user ids"),
    "chat": (values.integer(-(2**53), 2**53), "a numeric chat id, like -1001234567890"),
    "send_rate": (values.number(0), "messages a second, or 0 for no pacing"),
    "max_slots": (values.integer(1, 702), "a whole number from 1 to 702"),
    "frozen_after": (values.number(0), "seconds, or 0 for never"),
    "title_style": (values.title_style, "name, letter, snake or title"),
    "activity": (values.matching(r"off|quiet|tools|verbose"), "off, quiet, tools or verbose"),
    "rich_messages": (values.switch, "true or false"),
    "dashboard": (values.switch, "true or false"),
    "checkpoints": (values.switch, "true or false"),
    "transcribe_command": (values.matching(r".*"), "a command, in which {} is the audio file"),
    "exit_grace": (values.number(0), "seconds"),
    "topic_check": (values.number(0), "seconds, or 0 for never"),
    "transcript_days": (values.number(0), "days, or 0 for ever"),
    "poll_timeout": (values.integer(1, 50), "whole seconds from 1 to 50"),
    "request_timeout": (values.number(0.1), "seconds, at least 0.1"),
    "log_level": (values.matching(r"(?i)debug|info|warning|error"), "debug, info, warning or error"),
    "log_format": (values.matching(r"text|json"), "text or json"),
    "max_download_mb": (values.integer(1, 47), "a whole number from 1 to 47"),
    "listen": (values.listen, "an address and a port of this machine, like 0.0.0.0:7465"),
    "metrics_port": (values.integer(1, 65535), "a port from 1 to 65535"),
}


def load_settings(home: Home, env: Mapping[str, str], flags: Mapping[str, object] | None = None) -> Settings:
    table = _read(home.config_file)
    workspaces = _workspaces(table.pop("workspaces", []), home.config_file)
    given = {key: (value, f"{key} in {home.config_file}") for key, value in table.items()}
    variables = [("token", TOKEN_VARIABLES[0]), *((key, variable_name(key)) for key in _KEYS)]
    above: dict[str, tuple[object, str]]
    above = {key: (env[name], name) for key, name in variables if env.get(name, "").strip()}
    for key, flag in (flags or {}).items():
        if flag is not None:
            above[key] = (flag, f"--{key.replace('_', '-')}")
    parsed = {key: _parse(key, value, source) for key, (value, source) in (given | above).items()}
    parsed["overrides"] = tuple(
        (key, str(value)) for key, (value, _) in above.items() if key not in ("token", "transcribe_command")
    )
    return Settings(**parsed, workspaces=workspaces)  # type: ignore[arg-type]


def variable_name(key: str) -> str:
    return f"TOPICBUS_{key.upper()}"


def require_token(settings: Settings) -> None:
    if not settings.token:
        raise ConfigError(
            "No bot token is set. Get one from @BotFather, then run `topicbus init` or set "
            "TELEGRAM_BOT_TOKEN. To try topicbus without one, run `topicbus demo`."
        )


def _parse(key: str, value: object, source: str) -> object:
    parse, expected = _KEYS[key]
    try:
        return parse(value)
    except ValueError:
        shown = "" if key in ("token", "proxy") else f", not {redact(repr(value))[:80]}"
        raise ConfigError(f"{source} must be {expected}{shown}.") from None


def _read(path: Path) -> dict[str, object]:
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f'{path} is not valid TOML: {error}. Lines look like: key = "text"') from None
    _require_known(table, [*_KEYS, "workspaces"], str(path))
    return table


def _require_known(keys: Iterable[str], known: Sequence[str], where: str) -> None:
    for key in keys:
        if key not in known:
            near = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.5)
            hint = f"Did you mean {near[0]!r}?" if near else f"The settings are: {', '.join(known)}."
            if key in _KEYS:
                hint = "Move it above the first [[workspaces]]."
            raise ConfigError(f"Unknown setting {redact(key)!r} in {where}. {hint}")


def _workspaces(tables: object, path: Path) -> tuple[FollowOptions, ...]:
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ConfigError(f'In {path}, begin each workspace with a line [[workspaces]], then path = "…".')
    found = []
    for number, table in enumerate(tables, 1):
        where = f"[[workspaces]] number {number} of {path}"
        _require_known(table, FollowOptions.__struct_fields__, where)
        try:
            wish = msgspec.convert(table, FollowOptions, strict=False)
            wish.check()
        except (msgspec.ValidationError, ConfigError) as error:
            raise ConfigError(f"{where}: {error}") from None
        if any("\0" in value for value in table.values() if isinstance(value, str)):
            raise ConfigError(f"{where} holds a NUL character. Remove it.")
        if wish.agent is not None and wish.agent.lower() not in AGENTS:
            raise ConfigError(f"agent in {where} must be one of {', '.join(AGENTS)}, not {wish.agent!r}.")
        found.append(msgspec.structs.replace(wish, path=str(path.parent / os.path.expanduser(wish.path))))
    return tuple(found)
