"""The one-time code that makes an owner. It is in a file, so that `init` and any leader show the same."""

import secrets
import time

import msgspec

from topicbus_shared.base.files import write_atomically
from topicbus_shared.config.home import Home

LIFE_S = 15 * 60


class PairingCode(msgspec.Struct, frozen=True):
    text: str
    made_at: float

    def is_valid(self, at: float) -> bool:
        return abs(at - self.made_at) <= LIFE_S

    def link(self, username: str, *, group: bool = False) -> str:
        return f"https://t.me/{username}?{'startgroup' if group else 'start'}={self.text}"


def stored_code(home: Home) -> PairingCode | None:
    try:
        return msgspec.json.decode(home.pairing.read_bytes(), type=PairingCode)
    except (OSError, msgspec.DecodeError):
        return None


def new_code(home: Home) -> PairingCode:
    code = PairingCode(secrets.token_hex(12), time.time())
    write_atomically(home.pairing, msgspec.json.encode(code))
    return code
