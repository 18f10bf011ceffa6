"""`host.json`: who this home is among the hosts, which are the machines that share a store."""

import os

import msgspec

from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.files import write_atomically
from topicbus_shared.config.home import Home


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
    return load_store_setting(home, os.environ) or (host.url if host else "")


def has_store(home: Home) -> bool:
    return home.store.exists() or bool(find_store_url(home))
