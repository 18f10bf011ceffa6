"""The handshake: each side proves that it knows the bus key, and they agree on a version and two keys.

A hello can be replayed, but that earns only a challenge: the proof that counts is the client's first
envelope, whose key depends on the leader's fresh nonce.
"""

import secrets
import struct
from collections.abc import Sequence

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from topicbus_protocol.envelope import Channel, is_signed, sign
from topicbus_protocol.errors import ProtocolError, RefusalReason

HELLO = b"hello"
CHALLENGE = b"challenge"
REFUSED = b"refused"

VERSIONS = (1, 1)  # The oldest and the newest that this build speaks.
KEY_BYTES = 32
NONCE_BYTES = 32

_VERSION_RANGE = struct.Struct(">HH")
_VERSION_AND_EPOCH = struct.Struct(">HQ")


def hello(bus_key: bytes, versions: tuple[int, int] = VERSIONS) -> list[bytes]:
    """Builds the client's first message: its range of versions and a nonce, signed with the bus key."""
    frames = [HELLO, _VERSION_RANGE.pack(*versions), secrets.token_bytes(NONCE_BYTES)]
    return [*frames, sign(bus_key, frames)]


def accept(bus_key: bytes, greeting: Sequence[bytes], epoch: int) -> tuple[list[bytes], Channel]:
    """Checks a client's hello. Returns the challenge to send back, and the leader's end of the channel."""
    _require_shape(greeting, HELLO, _VERSION_RANGE.size)
    if not is_signed(bus_key, greeting):
        raise ProtocolError(RefusalReason.WRONG_KEY, "the peer's bus key is not the leader's")
    oldest, newest = _VERSION_RANGE.unpack(greeting[1])
    version = min(newest, VERSIONS[1])
    if version < max(oldest, VERSIONS[0]):
        detail = f"the peer speaks protocol {oldest} to {newest}, the leader {VERSIONS[0]} to {VERSIONS[1]}"
        raise ProtocolError(RefusalReason.INCOMPATIBLE, detail)
    challenge = [CHALLENGE, _VERSION_AND_EPOCH.pack(version, epoch), secrets.token_bytes(NONCE_BYTES)]
    to_leader, to_client = _derive_keys(bus_key, greeting[2], challenge[2])
    return [*challenge, sign(to_client, challenge)], Channel(to_client, to_leader, epoch)


def finish(bus_key: bytes, greeting: Sequence[bytes], challenge: Sequence[bytes]) -> Channel:
    """Checks the leader's challenge against the hello that was sent. Returns the client's channel."""
    raise_if_refusal(challenge)
    _require_shape(challenge, CHALLENGE, _VERSION_AND_EPOCH.size)
    to_leader, to_client = _derive_keys(bus_key, greeting[2], challenge[2])
    if not is_signed(to_client, challenge):
        raise ProtocolError(RefusalReason.WRONG_KEY, "the leader did not prove that it knows the bus key")
    version, epoch = _VERSION_AND_EPOCH.unpack(challenge[1])
    oldest, newest = _VERSION_RANGE.unpack(greeting[1])
    if not oldest <= version <= newest:
        raise ProtocolError(RefusalReason.INCOMPATIBLE, f"the leader chose protocol {version}")
    return Channel(to_leader, to_client, epoch)


def public_key(secret: bytes) -> bytes:
    """Derives the public half of a CURVE key."""
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey  # Only TCP needs it.

    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def machine_key(own_secret: bytes, other_public: bytes) -> bytes:
    """Derives another machine's bus key. Both ends do so from their CURVE keys, so neither stores it."""
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

    shared = X25519PrivateKey.from_private_bytes(own_secret).exchange(
        X25519PublicKey.from_public_bytes(other_public)
    )
    return HKDF(hashes.SHA256(), KEY_BYTES, salt=None, info=b"topicbus machine key").derive(shared)


def refusal(error: ProtocolError) -> list[bytes]:
    """Builds the refusal for a peer with no channel. It is unsigned, so it can only end a connection."""
    return [REFUSED, error.reason.encode(), error.detail.encode()]


def raise_if_refusal(frames: Sequence[bytes]) -> None:
    """Raises the `ProtocolError` that these frames carry, if they are an unsigned refusal."""
    if len(frames) == 3 and frames[0] == REFUSED:
        reason, detail = (frame[:500].decode(errors="replace") for frame in frames[1:])
        raise ProtocolError(reason, detail)


def _require_shape(frames: Sequence[bytes], mark: bytes, size: int) -> None:
    if len(frames) != 4 or frames[0] != mark or len(frames[1]) != size or len(frames[2]) != NONCE_BYTES:
        raise ProtocolError(RefusalReason.MALFORMED, f"not a {mark.decode()}")


def _derive_keys(bus_key: bytes, client_nonce: bytes, leader_nonce: bytes) -> tuple[bytes, bytes]:
    """Derives a connection's keys. Returns the one towards the leader, then the one towards the client."""
    hkdf = HKDF(hashes.SHA256(), 2 * KEY_BYTES, salt=client_nonce + leader_nonce, info=b"topicbus keys")
    keys = hkdf.derive(bus_key)
    return keys[:KEY_BYTES], keys[KEY_BYTES:]
