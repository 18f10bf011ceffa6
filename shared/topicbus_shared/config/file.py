"""The text of `config.toml`: reading it however it was saved, and writing settings into it."""

import contextlib
import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.files import write_atomically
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

# A self-hosted Bot API server, and a proxy.
# api_url = "http://127.0.0.1:8081"
# proxy = "socks5://127.0.0.1:1080"

# What `topicbus up` runs. Keep these tables last.
# [[workspaces]]
# path = "~/code/api"
# agent = "claude"
"""


# What a chat app, a word processor or an old Mac makes of spaces, quotes and line ends.
_PASTED = str.maketrans("\u00a0“”\r", ' ""\n')


def read_text(path: Path) -> str:
    """Empty if there is no such file."""
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig").replace(
            "\r\n", "\n"
        )
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    with contextlib.suppress(tomllib.TOMLDecodeError):
        tomllib.loads(text)
        return text
    return text.translate(_PASTED)


def write_settings(home: Home, values: Mapping[str, str | int]) -> None:
    """Keeps whatever else is there. Raises `OSError` if the file cannot be written."""
    path = home.config_file.resolve()  # A link to a file of dotfiles stays one.
    # A key below a table's heading would belong to that table.
    top, *tables = re.split(r"(?m)^(?=[ \t]*\[\[)", read_text(path) or _TEMPLATE, maxsplit=1)
    for key, value in values.items():
        line = f"{key} = {json.dumps(value)}"
        spot = re.search(rf"(?m)^[ \t]*[\"']?{key}[\"']?[ \t]*=.*", top) or re.search(
            rf"(?m)^# {key} = .*", top
        )
        top = top[: spot.start()] + line + top[spot.end() :] if spot else f"{line}\n{top}"
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(path, "".join([top, *tables]).encode())
