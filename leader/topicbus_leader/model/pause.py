"""A pause: the workspace admits prompts and starts none. This says when one begins, and when it ends."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from topicbus_protocol.items import Blocker, BlockerKind
from topicbus_shared.base.times import show_when

# After a limit with no reset time, by how many turns in a row have failed. Then the user must resume.
BACKOFF_S = (60, 300, 900, 1800, *[3600] * 24)
# A turn may be what crashes its machine, so it is continued unasked only this many times in a row.
MAX_CONTINUATIONS = 3

DESK_REASON = "desk"  # It is shown, and never stored: an older leader could not read it.
BUDGET_REASON = "budget"  # The same.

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
    """A turn, a visit to the desk and the budget can each cause a pause. It lasts until all are over."""

    reason: PauseReason
    turn_id: str  # The turn that caused it. If this is empty, only the other two causes mean anything.
    rerun: Rerun
    until: float | None = None  # When it ends by itself.
    desk_visit: str = ""  # Set while the session is at the desk.
    budget_until: float | None = None  # Set while the day's budget is used up.

    @property
    def without_desk(self) -> "Pause | None":
        return _if_caused(replace(self, desk_visit=""))

    @property
    def without_turn(self) -> "Pause | None":
        return _if_caused(replace(_UNCAUSED, desk_visit=self.desk_visit, budget_until=self.budget_until))

    @property
    def budget_ends_last(self) -> bool:
        """Whether the budget holds, and will still once any pause that a turn caused has ended by itself."""
        if self.budget_until is None:
            return False
        return not self.turn_id or (self.until is not None and self.until <= self.budget_until)

    @property
    def shown_reason(self) -> str:
        return DESK_REASON if self.desk_visit else BUDGET_REASON if self.budget_ends_last else self.reason

    @property
    def shown_until(self) -> float | None:
        return None if self.desk_visit else self.budget_until if self.budget_ends_last else self.until

    @property
    def needs_user(self) -> bool:
        return self.shown_until is None and not self.desk_visit

    @property
    def ends_on_prompt(self) -> bool:
        """Nothing tells us that a login or a bill has been seen to, except that the user writes again."""
        return self.reason in (PauseReason.BILLING, PauseReason.CREDENTIALS)

    def describe(self, now: float) -> str:
        if self.desk_visit:
            return "paused while its session is at the desk"
        until = "" if self.shown_until is None else f" until {show_when(self.shown_until, now)}"
        causes = [_IN_WORDS[self.reason]] * bool(self.turn_id) + ["the budget"] * bool(self.budget_until)
        return f"paused{until} by {' and '.join(causes)}"


_UNCAUSED = Pause(PauseReason.INTERRUPTED, "", Rerun.NONE)


def _if_caused(pause: Pause) -> Pause | None:
    return pause if pause.turn_id or pause.desk_visit or pause.budget_until else None


def with_budget(pause: Pause | None, until: float | None) -> Pause | None:
    """Adds the budget as a cause, or with None removes it. An older leader sees it as it sees a visit."""
    return _if_caused(replace(pause or _UNCAUSED, budget_until=until))


def with_desk(pause: Pause | None, visit_id: str) -> Pause | None:
    """Adds a visit to the desk, if there is one. To an older leader, a visit alone is a pause to resume."""
    if not visit_id:
        return pause
    return replace(pause or _UNCAUSED, desk_visit=visit_id)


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
