"""Why something on the bus is refused."""

from enum import StrEnum


class RefusalReason(StrEnum):
    """The reasons that this build gives. docs/reference/protocol.md says what a peer should do about each."""

    WRONG_KEY = "wrong-key"
    INCOMPATIBLE = "incompatible"
    NO_SESSION = "no-session"
    BAD_SIGNATURE = "bad-signature"
    REPLAYED = "replayed"
    STALE_EPOCH = "stale-epoch"
    STALE_GENERATION = "stale-generation"
    OVERSIZED = "oversized"
    MALFORMED = "malformed"
    UNKNOWN_KIND = "unknown-kind"
    UNEXPECTED = "unexpected"
    OUT_OF_ORDER = "out-of-order"
    STARTING = "starting"
    BUSY = "busy"
    REJECTED = "rejected"


class ProtocolError(Exception):
    """A refusal. `reason` is a plain string, since a newer peer may send one not in `RefusalReason`."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason = reason
        self.detail = detail
