"""A pause: the workspace admits prompts and starts none. This says when one begins, and when it ends."""

from enum import StrEnum

from msgspec import Struct

from topicbus_protocol.items import Blocker, BlockerKind
from topicbus_shared.base.times import show_when

# After a limit with no reset time, by how many turns in a row have failed. Then the user must resume.
BACKOFF_S = (60, 300, 900, 1800, *[3600] * 24)
# A turn may be what crashes its machine, so it is continued unasked only this many times in a row.
MAX_CONTINUATIONS = 3

_CLOCK_MARGIN_S = 2
_FARTHEST_RESET_S = 35 * 86_400


class PauseReason(StrEnum):
    USAGE_LIMIT = "usage_limit"
    BILLING = "billing"
    CREDENTIALS = "credentials"
    INTERRUPTED = "interrupted"


class Rerun(StrEnum):
    """What resuming does with the turn that caused the pause."""

    RETRY = "retry"
    CONTINUE = "continue"
    NONE = "none"


_REASON_BY_BLOCKER: dict[str, PauseReason] = {
    BlockerKind.USAGE_LIMIT: PauseReason.USAGE_LIMIT,
    BlockerKind.BILLING: PauseReason.BILLING,
    BlockerKind.CREDENTIALS: PauseReason.CREDENTIALS,
}
_IN_WORDS = {
    PauseReason.USAGE_LIMIT: "a usage limit",
    PauseReason.BILLING: "a billing problem",
    PauseReason.CREDENTIALS: "missing credentials",
    PauseReason.INTERRUPTED: "an interrupted turn",
}


class Pause(Struct, frozen=True):
    reason: PauseReason
    turn_id: str  # The turn that caused it.
    rerun: Rerun
    until: float | None = None  # When it ends by itself.

    @property
    def ends_on_prompt(self) -> bool:
        """Nothing tells us that a login or a bill has been seen to, except that the user writes again."""
        return self.reason in (PauseReason.BILLING, PauseReason.CREDENTIALS)

    def describe(self, now: float) -> str:
        until = "" if self.until is None else f" until {show_when(self.until, now)}"
        return f"paused{until} by {_IN_WORDS[self.reason]}"


def after_blocker(blocker: Blocker, turn_id: str, failures: int, now: float, *, waits: bool) -> Pause | None:
    """Decides the pause for a failed turn. `failures` counts those in a row, this one included."""
    if (reason := _REASON_BY_BLOCKER.get(blocker.kind)) is None:
        return None
    rerun = Rerun.CONTINUE if blocker.did_work else Rerun.RETRY
    if reason is not PauseReason.USAGE_LIMIT or waits or failures > len(BACKOFF_S):
        return Pause(reason, turn_id, rerun)
    if now < blocker.resets_at < now + _FARTHEST_RESET_S:
        return Pause(reason, turn_id, rerun, blocker.resets_at + _CLOCK_MARGIN_S)
    if failures == 1 and 0 < blocker.resets_at <= now:  # The report was slow, or the machine was off.
        return Pause(reason, turn_id, rerun, now)
    return Pause(reason, turn_id, rerun, now + BACKOFF_S[max(failures, 1) - 1])
