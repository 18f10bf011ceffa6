"""How a home on another machine reaches its leader, and the code that invites it."""

import base64
import re

import msgspec

from topicbus_shared.base.errors import ConfigError, Rejected
from topicbus_shared.base.files import write_atomically
from topicbus_shared.base.ids import digest
from topicbus_shared.bus.keys import read_key
from topicbus_shared.config.home import Home
from topicbus_shared.config.values import is_address

_PREFIX = "tb1"


class Route(msgspec.Struct, frozen=True):
    """All that it takes to connect to a leader over TCP. An invitation's code holds one."""

    address: str
    leader_key: bytes
    secret: bytes  # An invitation's one-time key, or this machine's own key.
    others: tuple[str, ...] = ()  # Further addresses, if several machines can lead.


class Remote(msgspec.Struct, frozen=True):
    """The content of `remote.json`: where this home's leader is, and its public key."""

    address: str
    leader_key: bytes


def read_remote(home: Home) -> Remote | None:
    """Reads where the home's leader is. Returns None if the home has joined no other machine."""
    try:
        return msgspec.json.decode(home.remote.read_bytes(), type=Remote)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise ConfigError(f"Cannot read {home.remote}: {error}. Delete it, and join again.") from None


def require_local(home: Home) -> None:
    """Refuses a command that works only on the leader's machine, if this is not it."""
    if remote := read_remote(home):
        raise Rejected(
            f"This home has joined the leader at {remote.address}. Do this on that machine, "
            "or use --profile to run a separate bot on this one."
        )


def write_remote(home: Home, remote: Remote) -> None:
    write_atomically(home.remote, msgspec.json.encode(remote))


def route_of(home: Home) -> Route | None:
    """Builds the home's route to its leader. Returns None if the leader is on this machine."""
    if (remote := read_remote(home)) is None:
        return None
    if (secret := read_key(home.curve_key)) is None:
        raise ConfigError(f"{home.curve_key} is missing. Join again, with a new code from `topicbus invite`.")
    return Route(remote.address, remote.leader_key, secret)


def encode_invitation(route: Route) -> str:
    """Encodes a route as an invitation's code."""
    body = (
        base64.urlsafe_b64encode(route.leader_key + route.secret + route.address.encode())
        .decode()
        .rstrip("=")
    )
    return f"{_PREFIX}{body}{digest(body)[:4]}"


def decode_invitation(code: str) -> Route:
    """Decodes an invitation. Its checksum catches a code that was cut short, before any connection."""
    match = re.fullmatch(rf"{_PREFIX}([\w-]{{88,500}})(\w{{4}})", "".join(code.split()), re.ASCII)
    if match and digest(match[1])[:4] == match[2] and len(match[1]) % 4 != 1:
        data = base64.urlsafe_b64decode(match[1] + "==")
        if is_address(address := data[64:].decode(errors="replace")):
            return Route(address, data[:32], data[32:64])
    raise ConfigError("That is not a whole invitation. Copy the code that `topicbus invite` printed.")
