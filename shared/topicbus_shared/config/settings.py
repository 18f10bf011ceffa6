"""Settings: `config.toml`, overridden by variables, then flags. Every value is checked here."""

import contextlib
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
from topicbus_shared.base.money import Money, parse_budget
from topicbus_shared.base.text import redact
from topicbus_shared.config import values
from topicbus_shared.config.agents import AGENT_KEYS, MAX_AGENTS, ConfiguredAgent, parse_agent
from topicbus_shared.config.file import read_text
from topicbus_shared.config.follow_options import WORKSPACE_ONLY_KEYS, FollowOptions
from topicbus_shared.config.home import Home
from topicbus_shared.config.store_url import parse_store

TOKEN_VARIABLES = ("TELEGRAM_BOT_TOKEN", "TOPICBUS_TOKEN")  # The later one wins.
AGENTS = ("claude", "codex", "gemini", "opencode", "pi")  # The presets.
# These describe the bot, and not a machine. So hosts take them from one another.
SHARED_KEYS = (
    *("api_url", "owner", "allowed_users", "chat", "send_rate", "max_slots", "title_style", "activity"),
    *("preview", "on_limit", "on_interrupt", "budget", "rich_messages", "dashboard", "exit_grace"),
    *("topic_check", "transcript_days", "max_download_mb"),
)

_WORKSPACE_KEYS = [key for key in FollowOptions.__struct_fields__ if key != "switched_off"]
_TABLE_KEYS = {
    "workspaces": _WORKSPACE_KEYS,
    "projects": [key for key in _WORKSPACE_KEYS if key not in WORKSPACE_ONLY_KEYS],
}


class Settings(Struct, frozen=True):
    """The checked settings of one home. docs/reference/configuration.md describes each."""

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
    budget: Money | None = None
    rich_messages: bool = False
    dashboard: bool = True
    checkpoints: bool = True
    transcribe_command: str = ""
    voice_model: str = "small"
    voice_language: str = ""
    exit_grace: float = 10.0
    topic_check: float = 60.0
    transcript_days: float = 365.0
    poll_timeout: int = 25
    request_timeout: float = 20.0
    log_level: str = "info"
    log_format: str = "text"
    max_download_mb: int = 20
    listen: str = ""
    store: str = ""
    machine: str = ""
    advertise: str = ""
    lease: float = 5.0
    metrics_port: int | None = None
    roots: tuple[str, ...] = ()  # Absolute, with links not yet resolved.
    sleep_after: float = 1800.0
    setup_timeout: float = 1800.0
    check_timeout: float = 900.0
    workspaces: tuple[FollowOptions, ...] = ()
    projects: tuple[FollowOptions, ...] = ()
    agents: tuple[ConfiguredAgent, ...] = ()
    overrides: tuple[tuple[str, str], ...] = ()  # From variables and flags, for a promoted leader to reuse.
    shared: Mapping[str, object] = {}  # Those of `SHARED_KEYS` that are set, as they were written.

    def __repr__(self) -> str:
        return "Settings(...)"  # Keeps the token out of logs and tracebacks.

    @property
    def bot_id(self) -> int:
        return int(self.token.partition(":")[0])

    @property
    def chat_id(self) -> int | None:
        """The chat that topics are made in. It is None until the bot has an owner."""
        return self.owner and (self.chat or self.owner)

    @property
    def agent_names(self) -> tuple[str, ...]:
        """Every name that `--agent` takes, whether or not that agent is installed."""
        return _agent_names(self.agents)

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
    "budget": (parse_budget, 'an amount above 0 for each day, like 10, "$10" or "10 EUR", or "none"'),
    "rich_messages": (values.switch, "true or false"),
    "dashboard": (values.switch, "true or false"),
    "checkpoints": (values.switch, "true or false"),
    "transcribe_command": (values.matching(r".*"), "a command, in which {} is the audio file"),
    "voice_model": (values.matching(r"[^\0]+"), "a Whisper model's name, like small, or its folder"),
    "voice_language": (values.matching(r"(?i)([a-z]{2,3}([-_]\w+)?)?"), "a language's code, like en or de"),
    "exit_grace": (values.number(0), "seconds"),
    "topic_check": (values.number(0), "seconds, or 0 for never"),
    "transcript_days": (values.number(0), "days, or 0 for ever"),
    "poll_timeout": (values.integer(1, 50), "whole seconds from 1 to 50"),
    "request_timeout": (values.number(0.1), "seconds, at least 0.1"),
    "log_level": (values.matching(r"(?i)debug|info|warning|error"), "debug, info, warning or error"),
    "log_format": (values.one_of("text", "json"), "text or json"),
    "max_download_mb": (values.integer(1, 47), "a whole number from 1 to 47"),
    "listen": (values.listen, "an address and a port of this machine, like 0.0.0.0:7465"),
    "store": (
        parse_store,
        "a URL like postgresql://user:password@host/database, "
        "with any @ / ? # % or space in the password as %40 %2F %3F %23 %25 or %20",
    ),
    "machine": (values.matching(values.MACHINE_NAME), "up to 40 letters, digits, dots, - and _"),
    "advertise": (values.address, "the host and port at which other machines reach this one"),
    "lease": (values.number(1), "seconds, at least 1"),
    "metrics_port": (values.integer(1, 65535), "a port from 1 to 65535"),
    "roots": (values.directories, 'a list of directories, like ["~/code"]'),
    "sleep_after": (values.number(0), "seconds, or 0 for never"),
    "setup_timeout": (values.number(0.1), "seconds, at least 0.1"),
    "check_timeout": (values.number(0.1), "seconds, at least 0.1"),
}


def load_settings(home: Home, env: Mapping[str, str], flags: Mapping[str, object] | None = None) -> Settings:
    """Reads and checks the settings. Raises `ConfigError`, which names the source of a bad value."""
    table = _read_table(home.config_file)
    agents = _parse_agents(table.pop("agents", {}), home.config_file)
    workspaces = _parse_tables("workspaces", table.pop("workspaces", []), home.config_file, agents)
    projects = _parse_tables("projects", table.pop("projects", []), home.config_file, agents)
    _require_distinct(projects, home.config_file)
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
        if key not in ("token", "store", "transcribe_command")
    )
    parsed["shared"] = {key: each[0] for key, each in (from_file | overrides).items() if key in SHARED_KEYS}
    if isinstance(roots := parsed.get("roots"), tuple):
        parsed["roots"] = tuple(str(home.config_file.parent / root) for root in roots)
    return Settings(**parsed, workspaces=workspaces, projects=projects, agents=agents)  # type: ignore[arg-type]


def load_store_setting(home: Home, env: Mapping[str, str]) -> str:
    """Reads `store` alone, so that a mistake in another setting keeps no command from the store."""
    if value := env.get(name := variable_name("store"), "").strip():
        return str(_parse("store", value, name))
    try:
        table = tomllib.loads(read_text(home.config_file))
    except ConfigError:
        return ""
    return str(_parse("store", table.get("store", ""), f"store in {home.config_file}"))


def parse_store_url(text: str) -> str:
    return str(_parse("store", text, "The target"))


def settings_to_keep(own: Mapping[str, object], shared: Mapping[str, object]) -> dict[str, object]:
    """Picks the hosts' settings that a machine needs in its config, to lead on SQLite as it did before."""
    return {
        key: value
        for key, value in shared.items()
        if key in SHARED_KEYS and own.get(key) != value and not (key == "api_url" and key in own)
    }


def with_shared(settings: Settings, shared: Mapping[str, object]) -> Settings:
    """Applies the hosts' values of `SHARED_KEYS`. A machine may have its own way to the Bot API."""
    parsed = {}
    for key, value in shared.items():
        if key in SHARED_KEYS and not (key == "api_url" and key in settings.shared):
            with contextlib.suppress(ConfigError):  # A value that only a newer version knows.
                parsed[key] = _parse(key, value, key)
    return msgspec.structs.replace(settings, **parsed)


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
        is_secret = key in ("token", "proxy", "store") or re.search("postgres(ql)?:", str(value))
        shown = "" if is_secret else f", not {redact(repr(value))[:80]}"
        raise ConfigError(f"{source} must be {expected}{shown}.") from None


def _read_table(path: Path) -> dict[str, object]:
    table = tomllib.loads(read_text(path))
    _require_known(table, [*_PARSERS, *_TABLE_KEYS, "agents"], str(path))
    return table


def _require_known(keys: Iterable[str], known: Sequence[str], where: str) -> None:
    for key in keys:
        if key not in known:
            similar = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.5)
            hint = f"Did you mean {similar[0]!r}?" if similar else f"The settings are: {', '.join(known)}."
            if key in _PARSERS:
                hint = "Move it above the first line that begins with [."
            elif key in _WORKSPACE_KEYS:
                hint = "It belongs in a [[workspaces]] table."
            raise ConfigError(f"Unknown setting {redact(key)!r} in {where}. {hint}")


def _agent_names(agents: Iterable[ConfiguredAgent]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*AGENTS, *(agent.name for agent in agents)]))


def _parse_agents(tables: object, path: Path) -> tuple[ConfiguredAgent, ...]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise ConfigError(f'In {path}, begin each agent with a line [agents.NAME], then command = "…".')
    if len(tables) > MAX_AGENTS:
        raise ConfigError(f"{path} has {len(tables)} agents. Keep at most {MAX_AGENTS}.")
    agents: dict[str, ConfiguredAgent] = {}
    for written, table in tables.items():
        name, where = written.lower(), f"[agents.{redact(written)[:40]}] of {path}"
        if "command" not in table and any(isinstance(table[key], dict) for key in table.keys() - {"env"}):
            raise ConfigError(f"{where}: An agent's name has no dot. Use - or _.")
        _require_known(table, AGENT_KEYS, where)
        if name in agents:
            raise ConfigError(f"{where} is there twice, since case does not matter. Rename one.")
        try:
            agents[name] = parse_agent(name, table, path.parent, is_preset=name in AGENTS)
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None
    return tuple(agents.values())


def _parse_tables(
    kind: str, tables: object, path: Path, agents: Sequence[ConfiguredAgent]
) -> tuple[FollowOptions, ...]:
    """Parses the `[[workspaces]]` or the `[[projects]]`."""
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ConfigError(f'In {path}, begin each {kind[:-1]} with a line [[{kind}]], then path = "…".')
    parsed, names = [], _agent_names(agents)
    for number, table in enumerate(tables, 1):
        where = f"[[{kind}]] number {number} of {path}"
        _require_known(table, _TABLE_KEYS[kind], where)
        try:
            options = msgspec.convert(table, FollowOptions, strict=False)
            options.validate()
        except (msgspec.ValidationError, ConfigError) as error:
            raise ConfigError(f"{where}: {error}") from None
        if any("\0" in value for value in table.values() if isinstance(value, str)):
            raise ConfigError(f"{where} holds a NUL character. Remove it.")
        if options.agent is not None and options.agent.strip().lower() not in names:
            raise ConfigError(
                f"agent in {where} must be one of {', '.join(names)}, not {redact(options.agent)[:40]!r}. "
                "An [agents.NAME] table adds another."
            )
        if kind == "projects" and not options.path.strip():
            raise ConfigError(f"path in {where} is empty. Name the project's directory.")
        parsed.append(
            msgspec.structs.replace(
                options,
                path=str(path.parent / os.path.expanduser(options.path)),
                agent=options.agent and options.agent.strip(),
                switched_off=frozenset(key for key in table if getattr(options, key) is False),
            )
        )
    return tuple(parsed)


def _require_distinct(projects: Sequence[FollowOptions], path: Path) -> None:
    seen = set()
    for project in projects:
        if (directory := os.path.normpath(project.path)) in seen:
            raise ConfigError(f"{directory} has two [[projects]] in {path}. Merge them into one.")
        seen.add(directory)
