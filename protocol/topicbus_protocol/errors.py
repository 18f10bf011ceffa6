"""Why something on the bus is refused."""

from enum import StrEnum


class RefusalReason(StrEnum):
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
    """`reason` is a plain string, because a newer peer may send one that `Reason` lacks."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason = reason
        self.detail = detail
