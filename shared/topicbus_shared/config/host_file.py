"""`host.json`: who this home is among the hosts, which are the machines that share a store."""

import os

import msgspec

from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.files import write_atomically
from topicbus_shared.config.home import Home
from topicbus_shared.config.store_url import (
    PASSWORD_VARIABLE,
    hide_password,
    passwords_in,
    revealing_texts,
    with_password,
)

_removed_variables: dict[str, str] = {}  # This process still needs them, to read the store.


class HostFile(msgspec.Struct, frozen=True):
    secret: bytes  # The CURVE key with which it connects to whichever host leads.
    url: str = ""  # The store that it last used, for processes whose environment lacks `store`.
    scope: str = ""  # The `machine` of its workspaces. The first host's is empty, as it was on SQLite.

    def __repr__(self) -> str:
        return "HostFile(...)"  # Keeps its secrets out of tracebacks.


def read_host_file(home: Home) -> HostFile | None:
    try:
        return msgspec.json.decode(home.host_file.read_bytes(), type=HostFile)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise ConfigError(
            f"Cannot read {home.host_file}: {error}. Delete it, set `store`, and start the leader again."
        ) from None


def write_host_file(home: Home, host: HostFile) -> None:
    write_atomically(home.host_file, msgspec.json.encode(host))


def own_scope(home: Home) -> str:
    """Gives the `machine` that the store has for this home's workspaces, projects and supervisor."""
    host = read_host_file(home)
    return host.scope if host else ""


def find_store_url(home: Home) -> str:
    """Gives the URL of the home's store, or "" if that is on SQLite."""
    if home.store.exists():
        return ""
    from topicbus_shared.config.settings import load_store_setting  # Not needed for SQLite, and slow.

    host = read_host_file(home)
    url = load_store_setting(home, _removed_variables | os.environ) or (host.url if host else "")
    return url and with_known_password(home, url)


def with_known_password(home: Home, url: str) -> str:
    """Completes a URL that has no password: from PGPASSWORD, or as this home's leader last did."""
    if passwords_in(url):
        return url
    if password := (_removed_variables | os.environ).get(PASSWORD_VARIABLE):
        return with_password(url, password)
    host = read_host_file(home)
    return host.url if host and host.url.startswith(with_password(url, "")) else url


def hide_store(home: Home, setting: str) -> None:
    """Removes each variable that holds the database's password, so that no agent or hook inherits it."""
    url = with_known_password(home, setting) if setting else find_store_url(home)
    hide_password(url)
    passwords, texts = passwords_in(url), revealing_texts(url)
    for name, value in list(os.environ.items()):
        is_password = "PASS" in name.upper() and value in passwords
        if name == "TOPICBUS_STORE" or is_password or any(text in value for text in texts):
            _removed_variables[name] = os.environ.pop(name)


def require_one_store(home: Home, setting: str) -> None:
    """Raises `ConfigError` if it is unclear which store a leader should use."""
    if home.moving_store.exists():
        raise ConfigError("`topicbus store copy` is running, or was interrupted. Run it again to finish it.")
    if setting and home.store.exists():
        raise ConfigError(
            f"`store` is set, but this home's store is in {home.store}. Move it with `topicbus store copy`, "
            "or remove the setting."
        )


def has_store(home: Home) -> bool:
    return home.store.exists() or bool(find_store_url(home))
