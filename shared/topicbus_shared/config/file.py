"""The text of `config.toml`: reading it however it was saved, and writing settings into it."""

import errno
import json
import re
from collections.abc import Mapping
from pathlib import Path

from topicbus_shared.base.directories import make_directory
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.files import write_atomically
from topicbus_shared.config import toml_text
from topicbus_shared.config.home import Home

_TEMPLATE = """\
# topicbus reads this when it starts. A TOPICBUS_<KEY> variable overrides a key.
# Whoever can read the token controls the bot, so keep this file to yourself.

# From @BotFather.
# token = "123456:ABC..."

# Your numeric user id, which pairing sets, and anyone else who may drive the agents.
# owner = 11111111
# allowed_users = [22222222]

# A forum group to make the topics in. Without it, they are in your private chat with the bot.
# chat = -1001234567890

# How much progress a running turn shows: off, quiet, tools or verbose.
# activity = "tools"

# How it shows: as a message, or streamed as a draft, which on Android takes the Send button away.
# preview = "message"

# A self-hosted Bot API server, and a proxy.
# api_url = "http://127.0.0.1:8081"
# proxy = "socks5://127.0.0.1:1080"

# The directories under which /open may start an agent, while `topicbus up` runs.
# roots = ["~/code"]

# Seconds after which an idle agent's process ends. Its session is kept. 0 is never.
# sleep_after = 1800

# Seconds that a check or a /run may take.
# check_timeout = 900

# Keep the tables below last: a key that follows one belongs to it.

# A further agent that speaks ACP.
# [agents.mine]
# command = "my-agent --acp"
# env = { MY_API_KEY = "..." }

# Options for every workspace in a directory or its worktrees. `setup` runs once in each new worktree.
# `check` runs on /check, and after a turn that changed files. `allow_run` lets /run in the chat run any
# shell command there, with no approval.
# [[projects]]
# path = "~/code/api"
# agent = "claude"
# mode = "plan"
# setup = "npm ci"
# check = "npm test"
# allow_run = false
# sandbox = true

# A workspace that `topicbus up` always runs.
# [[workspaces]]
# path = "~/code/api"
# agent = "claude"
"""

_LINE_END = re.compile(r"\r\r\n|\r\n|\r")  # The first is a CRLF that was converted twice.
_STORE_LINE = re.compile(r"^[ \t#]*store[ \t]*=.*postgres.*\n?", re.MULTILINE)  # Even as a comment.


def read_however_saved(path: Path, errors: str = "strict") -> str:
    """Reads a file that the user edits, in any Unicode encoding, or raises `ConfigError`.

    A missing file reads as empty.
    """
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data), errors)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def read_text(path: Path) -> str:
    """Reads the config as valid TOML, or raises `ConfigError`. A missing file reads as empty."""
    text = _LINE_END.sub("\n", read_however_saved(path))
    try:
        return text and toml_text.repair(text)
    except toml_text.TomlError as error:
        raise ConfigError(f'{path} is not valid TOML: {error}. Lines look like: key = "text"') from None


def write_settings(home: Home, values: Mapping[str, object]) -> None:
    """Sets or, with None, removes top-level keys in the config, and keeps the rest of it.

    A new file starts from the template.
    Raises `OSError` if the file cannot be edited or written, and then leaves it as it was.
    """
    path = home.config_file.resolve()  # Write the target of a symlink, so that the link stays.
    try:
        text = read_text(path) or _TEMPLATE
    except ConfigError as error:  # The user may have broken the file since this process read it.
        raise OSError(errno.EINVAL, str(error).removesuffix("."), str(path)) from None
    for key, value in values.items():
        text = _with_setting(text, key, value)
    make_directory(path.parent, 0o700)
    write_atomically(path, text.encode())


def portable_config(path: Path, added: Mapping[str, object]) -> bytes | None:
    """Gives the config for a backup: with `added`, and without `store`, which may hold a password."""
    if not path.exists() and not added:
        return None
    data = path.read_bytes() if path.exists() else b""
    try:
        text = original = read_text(path)
    except ConfigError:  # A backup is wanted most when something is broken.
        return _STORE_LINE.sub("", data.decode("latin-1")).encode("latin-1")
    for key, value in {**added, "store": None}.items():
        text = _with_setting(text, key, value)
    text = _STORE_LINE.sub("", text)
    return data if text == original else text.encode()


def _with_setting(text: str, key: str, value: object) -> str:
    """Sets `key` where it already is, or else in place of its commented example, or else at the top."""
    import tomlkit  # Here, so that only `init` and pairing pay for the import.
    from tomlkit.items import AoT, Comment, Table

    document = tomlkit.parse(text)
    if value is None:
        return document.remove(key).as_string() if key in document else text
    if key in document:
        document[key] = value
        return document.as_string()
    # tomlkit would put a new key below `# [[workspaces]]`, where uncommenting that line would capture it.
    setting = tomlkit.parse(tomlkit.dumps({key: value})).body
    place = slice(0, 0)
    for index, (_, item) in enumerate(document.body):
        if isinstance(item, AoT | Table):
            break
        if isinstance(item, Comment) and item.as_string().startswith(f"# {key} = "):
            place = slice(index, index + 1)
            break
    document.body[place] = setting
    return document.as_string()
