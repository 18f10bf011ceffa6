"""Settings: `config.toml`, overridden by variables, then flags. Every value is checked here."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

import msgspec
from msgspec import Struct

from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.text import redact
from topicbus_shared.config import values
from topicbus_shared.config.file import read_text
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import Home

TOKEN_VARIABLES = ("TELEGRAM_BOT_TOKEN", "TOPICBUS_TOKEN")  # The later one wins.
AGENTS = ("claude", "codex", "gemini", "opencode", "pi")


class Settings(Struct, frozen=True):
    """The checked settings of one home. docs/configuration.md describes each."""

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
    preview: str = "message"
    on_limit: str = "resume"
    on_interrupt: str = "next"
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
    roots: tuple[str, ...] = ()  # Absolute, with links not yet resolved.
    sleep_after: float = 1800.0
    workspaces: tuple[FollowOptions, ...] = ()
    overrides: tuple[tuple[str, str], ...] = ()  # From variables and flags, for a promoted leader to reuse.

    def __repr__(self) -> str:
        return "Settings(...)"  # Keeps the token out of logs and tracebacks.

    @property
    def bot_id(self) -> int:
        return int(self.token.partition(":")[0])

    @property
    def chat_id(self) -> int | None:
        """The chat that topics are made in. It is None until the bot has an owner."""
        return self.owner and (self.chat or self.owner)

    def allows(self, user_id: int) -> bool:
        return self.owner is not None and (user_id == self.owner or user_id in self.allowed_users)


def proxy_for(settings: Settings, env: Mapping[str, str]) -> str:
    """Chooses the proxy for `api_url`: the setting, or else the usual variables.

    Returns an http, https, socks5 or socks5h URL, or "" to connect directly.
    """
    if settings.proxy:
        return settings.proxy
    # Lower case sorts last, so it wins. Unlike in urllib's getproxies_environment, which also reads
    # only os.environ, a blank `https_proxy` counts as unset and does not hide `HTTPS_PROXY`.
    variables = {name.lower(): value.strip() for name, value in sorted(env.items()) if value.strip()}
    api = urlsplit(settings.api_url)
    for name in (f"{api.scheme}_proxy", "all_proxy"):
        if (url := variables.get(name)) and not _bypasses_proxy(api, variables.get("no_proxy", "")):
            return str(_parse("proxy", url if "://" in url else f"http://{url}", name.upper()))
    return ""


def _bypasses_proxy(api: SplitResult, no_proxy: str) -> bool:
    """Checks whether the Bot API's host is loopback, or is listed in `no_proxy`."""
    host = api.hostname or ""
    if host in ("localhost", "::1") or host.startswith("127."):
        return True
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]  # Slow to import.

    address = f"{host}:{api.port or (443 if api.scheme == 'https' else 80)}"
    # One entry at a time, because urllib splits only at commas and honours `*` only when it stands alone.
    entries = re.findall(r"[^\s,]+", re.sub(r"[\[\]]", "", no_proxy))  # `host` has no IPv6 brackets either.
    return any(proxy_bypass_environment(address, {"no": entry.lstrip(".")}) for entry in entries)


# Each setting's parser, and the words that finish "KEY must be …" if it refuses a value.
_PARSERS: dict[str, tuple[Callable[[object], object], str]] = {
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
    "activity": (values.one_of("off", "quiet", "tools", "verbose"), "off, quiet, tools or verbose"),
    "preview": (values.one_of("message", "draft"), "message or draft"),
    "on_limit": (values.one_of("resume", "wait"), "resume or wait"),
    "on_interrupt": (values.one_of("next", "wait", "continue"), "next, wait or continue"),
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
    "log_format": (values.one_of("text", "json"), "text or json"),
    "max_download_mb": (values.integer(1, 47), "a whole number from 1 to 47"),
    "listen": (values.listen, "an address and a port of this machine, like 0.0.0.0:7465"),
    "metrics_port": (values.integer(1, 65535), "a port from 1 to 65535"),
    "roots": (values.directories, 'a list of directories, like ["~/code"]'),
    "sleep_after": (values.number(0), "seconds, or 0 for never"),
}


def load_settings(home: Home, env: Mapping[str, str], flags: Mapping[str, object] | None = None) -> Settings:
    """Reads and checks the settings. Raises `ConfigError`, which names the source of a bad value."""
    table = _read_table(home.config_file)
    workspaces = _parse_workspaces(table.pop("workspaces", []), home.config_file)
    from_file = {key: (value, f"{key} in {home.config_file}") for key, value in table.items()}
    variables = [("token", TOKEN_VARIABLES[0]), *((key, variable_name(key)) for key in _PARSERS)]
    overrides: dict[str, tuple[object, str]]  # Each value with its source, for an error to name.
    overrides = {key: (env[name], name) for key, name in variables if env.get(name, "").strip()}
    for key, flag in (flags or {}).items():
        if flag is not None:
            overrides[key] = (flag, f"--{key.replace('_', '-')}")
    parsed = {key: _parse(key, value, source) for key, (value, source) in (from_file | overrides).items()}
    parsed["overrides"] = tuple(
        (key, str(value))
        for key, (value, _) in overrides.items()
        if key not in ("token", "transcribe_command")
    )
    if isinstance(roots := parsed.get("roots"), tuple):
        parsed["roots"] = tuple(str(home.config_file.parent / root) for root in roots)
    return Settings(**parsed, workspaces=workspaces)  # type: ignore[arg-type]


def variable_name(key: str) -> str:
    """Names the environment variable that overrides a setting."""
    return f"TOPICBUS_{key.upper()}"


def require_token(settings: Settings) -> None:
    if not settings.token:
        raise ConfigError(
            "No bot token is set. Get one from @BotFather, then run `topicbus init` or set "
            "TELEGRAM_BOT_TOKEN. To try topicbus without one, run `topicbus demo`."
        )


def _parse(key: str, value: object, source: str) -> object:
    parse, expected = _PARSERS[key]
    try:
        return parse(value)
    except ValueError:
        shown = "" if key in ("token", "proxy") else f", not {redact(repr(value))[:80]}"
        raise ConfigError(f"{source} must be {expected}{shown}.") from None


def _read_table(path: Path) -> dict[str, object]:
    table = tomllib.loads(read_text(path))
    _require_known(table, [*_PARSERS, "workspaces"], str(path))
    return table


def _require_known(keys: Iterable[str], known: Sequence[str], where: str) -> None:
    for key in keys:
        if key not in known:
            similar = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.5)
            hint = f"Did you mean {similar[0]!r}?" if similar else f"The settings are: {', '.join(known)}."
            if key in _PARSERS:
                hint = "Move it above the first [[workspaces]]."
            raise ConfigError(f"Unknown setting {redact(key)!r} in {where}. {hint}")


def _parse_workspaces(tables: object, path: Path) -> tuple[FollowOptions, ...]:
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ConfigError(f'In {path}, begin each workspace with a line [[workspaces]], then path = "…".')
    workspaces = []
    for number, table in enumerate(tables, 1):
        where = f"[[workspaces]] number {number} of {path}"
        _require_known(table, FollowOptions.__struct_fields__, where)
        try:
            options = msgspec.convert(table, FollowOptions, strict=False)
            options.check()
        except (msgspec.ValidationError, ConfigError) as error:
            raise ConfigError(f"{where}: {error}") from None
        if any("\0" in value for value in table.values() if isinstance(value, str)):
            raise ConfigError(f"{where} holds a NUL character. Remove it.")
        if options.agent is not None and options.agent.lower() not in AGENTS:
            raise ConfigError(f"agent in {where} must be one of {', '.join(AGENTS)}, not {options.agent!r}.")
        workspaces.append(
            msgspec.structs.replace(options, path=str(path.parent / os.path.expanduser(options.path)))
        )
    return tuple(workspaces)
