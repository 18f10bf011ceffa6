"""How a home on another machine reaches its leader, and the code that invites it."""

import base64
import logging
import re
from collections.abc import Sequence

import msgspec

from topicbus_shared.base.errors import ConfigError, Rejected
from topicbus_shared.base.files import write_atomically
from topicbus_shared.base.ids import digest
from topicbus_shared.bus.keys import read_key
from topicbus_shared.config.home import Home
from topicbus_shared.config.values import is_address

log = logging.getLogger(__name__)

_PREFIX = "tb1"
_MAX_OTHERS = 128
_MAX_ADDRESS_BYTES = 311  # With both keys, this fills the 500 characters of a code.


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
    others: tuple[str, ...] = ()  # As in `Route`.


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


def learn_addresses(home: Home, addresses: Sequence[str]) -> None:
    """Saves where else a leader may be found, if this home has joined one. An empty list changes nothing."""
    if not addresses or (remote := read_remote(home)) is None:
        return
    others = tuple(each for each in addresses if each != remote.address and is_address(each))[:_MAX_OTHERS]
    if others != remote.others:
        try:
            write_remote(home, msgspec.structs.replace(remote, others=others))
        except OSError as error:
            log.warning("Cannot save the leaders' addresses in %s: %s", home.remote, error.strerror)


def route_of(home: Home) -> Route | None:
    """Builds the home's route to its leader. Returns None if the leader is on this machine."""
    if (remote := read_remote(home)) is None:
        return None
    if (secret := read_key(home.curve_key)) is None:
        raise ConfigError(f"{home.curve_key} is missing. Join again, with a new code from `topicbus invite`.")
    return Route(remote.address, remote.leader_key, secret, remote.others)


def encode_invitation(route: Route) -> str:
    """Encodes a route as an invitation's code, with as many of its further addresses as fit."""
    listed = route.address.encode()
    for other in route.others:
        if len(longer := listed + b"," + other.encode()) <= _MAX_ADDRESS_BYTES:
            listed = longer
    body = base64.urlsafe_b64encode(route.leader_key + route.secret + listed).decode().rstrip("=")
    return f"{_PREFIX}{body}{digest(body)[:4]}"


def decode_invitation(code: str) -> Route:
    """Decodes an invitation. Its checksum catches a code that was cut short, before any connection."""
    match = re.fullmatch(rf"{_PREFIX}([\w-]{{88,500}})(\w{{4}})", "".join(code.split()), re.ASCII)
    if match and digest(match[1])[:4] == match[2] and len(match[1]) % 4 != 1:
        data = base64.urlsafe_b64decode(match[1] + "==")
        addresses = data[64:].decode(errors="replace").split(",")
        if all(map(is_address, addresses)):
            return Route(addresses[0], data[:32], data[32:64], tuple(addresses[1:]))
    raise ConfigError("That is not a whole invitation. Copy the code that `topicbus invite` printed.")
