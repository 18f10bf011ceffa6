"""The one-time code that makes its sender the bot's owner. A file holds it, for `init` and the leader."""

import secrets
import time

import msgspec

from topicbus_shared.base.files import write_atomically
from topicbus_shared.config.home import Home

LIFETIME_S = 15 * 60

_ADMIN_RIGHTS = ("manage_topics", "delete_messages", "pin_messages")


class PairingCode(msgspec.Struct, frozen=True):
    text: str
    made_at: float

    def is_valid(self, at: float) -> bool:
        return abs(at - self.made_at) <= LIFETIME_S

    def link(self, username: str, *, group: bool = False) -> str:
        """Builds the link that sends this code to the bot, privately or by adding the bot to a group."""
        if group:
            return f"https://t.me/{username}?startgroup={self.text}&admin={'+'.join(_ADMIN_RIGHTS)}"
        return f"https://t.me/{username}?start={self.text}"


def stored_code(home: Home) -> PairingCode | None:
    """Reads the code, even an expired one. Returns None if there is none."""
    try:
        return msgspec.json.decode(home.pairing.read_bytes(), type=PairingCode)
    except (OSError, msgspec.DecodeError):
        return None


def new_code(home: Home) -> PairingCode:
    """Makes and stores a code, which replaces any earlier one."""
    code = PairingCode(secrets.token_hex(12), time.time())
    write_atomically(home.pairing, msgspec.json.encode(code))
    return code
