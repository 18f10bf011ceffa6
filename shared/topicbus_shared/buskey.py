"""The bus key's file. The leader makes it; everyone else only reads it."""

import secrets

from topicbus_protocol.handshake import KEY_BYTES
from topicbus_shared.errors import TopicbusError
from topicbus_shared.files import write_atomically
from topicbus_shared.paths import Home


def read_key(home: Home) -> bytes | None:
    try:
        key = bytes.fromhex(home.bus_key.read_text())
    except FileNotFoundError:
        return None
    except OSError as error:
        raise TopicbusError(f"Cannot read {home.bus_key}: {error.strerror}. Run as its owner.") from None
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise TopicbusError(f"{home.bus_key} is not a bus key. Delete it, and the leader writes one anew.")
    return key


def ensure_key(home: Home, key: bytes | None = None) -> bytes:
    """The stored key. If there is none, stores `key` or a new one."""
    if stored := read_key(home):
        return stored
    key = key or secrets.token_bytes(KEY_BYTES)
    write_atomically(home.bus_key, key.hex().encode() + b"\n")
    return key
