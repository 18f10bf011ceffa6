"""The files that hold secret keys: the bus key, and the CURVE key for TCP."""

import secrets
from pathlib import Path

from topicbus_protocol.handshake import KEY_BYTES
from topicbus_shared.base.errors import TopicbusError
from topicbus_shared.base.files import write_atomically


def read_key(path: Path) -> bytes | None:
    """Reads a key. Returns None if its file is missing."""
    try:
        key = bytes.fromhex(path.read_text())
    except FileNotFoundError:
        return None
    except OSError as error:
        raise TopicbusError(f"Cannot read {path}: {error.strerror}. Run as its owner.") from None
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise TopicbusError(f"{path} is not a bus key. Delete it, and the leader writes a new one.")
    return key


def write_key(path: Path, key: bytes | None = None) -> bytes:
    """Stores `key`, or a new random one, and returns it."""
    key = key or secrets.token_bytes(KEY_BYTES)
    write_atomically(path, key.hex().encode() + b"\n")
    return key


def ensure_key(path: Path, key: bytes | None = None) -> bytes:
    """Reads the key. If its file is missing, stores `key` or a new random one."""
    return read_key(path) or write_key(path, key)
