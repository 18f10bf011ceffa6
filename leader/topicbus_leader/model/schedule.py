"""A schedule: a prompt, or a digest, that is due once or repeatedly."""

import itertools
import re
from enum import StrEnum

from msgspec import Struct

from topicbus_leader.model.timing import Timing

MAX_SCHEDULES = 1000
MAX_PER_WORKSPACE = 100
MAX_TEXT_CHARS = 16_000
MAX_COUNTED = 1000  # Of the occurrences that one downtime missed.

_OCCURRENCE_ID = re.compile(r"sched-([0-9a-f]{6})-(?:(\d+)|now[0-9a-f]{8})")
_WRONG_CLOCK_S = 86_400


class ScheduleKind(StrEnum):
    PROMPT = "prompt"
    DIGEST = "digest"


class Schedule(Struct, frozen=True, omit_defaults=True):
    id: str
    timing: Timing
    due_at: int | None  # Its next occurrence. None while it is held for the user to run or remove.
    workspace_id: str = ""  # Empty for a digest.
    text: str = ""
    kind: ScheduleKind = ScheduleKind.PROMPT
    lane: str = ""  # Where its card is, and where a digest goes.
    command: tuple[int, int] | None = None  # The chat and the message that made it, which may be edited.
    typed_when: str = ""  # The time in that message.
    last_due_at: int = 0  # The latest occurrence that has been dealt with.
    last_turn_id: str = ""
    is_restored: bool = False  # It comes from a backup, so what is overdue may have run since.
    runs: int = 0
    late: int = 0  # Of its runs.
    skipped: int = 0  # Because the last run still waited.
    skipped_in_a_row: int = 0
    missed: int = 0  # While no leader ran, beyond the one that ran late.

    def count_passed(self, now: float) -> int:
        """Counts the occurrences after the due one whose time has come as well."""
        later = itertools.islice(self.timing.following(self.due_at or 0), MAX_COUNTED)
        return sum(1 for _ in itertools.takewhile(lambda due_at: due_at <= now, later))

    def due_after_set_back(self, now: float, trusted: float) -> int | None:
        """Finds the next occurrence, after the clock has gone back. The true time is at least `trusted`."""
        if self.due_at is None:
            return None
        if length_s := self.timing.every_s or self.timing.wait_s:
            return min(self.due_at, int(now) + length_s)
        # Times of day that have passed once do not count again, unless the clock was plainly wrong then.
        passed = self.last_due_at if self.last_due_at < now + _WRONG_CLOCK_S else 0
        return min(self.due_at, self.timing.next_after(max(now, trusted, passed), 0) or self.due_at)


def occurrence_id(schedule_id: str, due_at: int) -> str:
    """Names an occurrence's turn. Neither a store nor a journal takes the same id twice."""
    return f"sched-{schedule_id}-{due_at}"


def extra_run_id(schedule_id: str, request_digest: str) -> str:
    """Names the turn that a tap on Run now queues."""
    return f"sched-{schedule_id}-now{request_digest[:8]}"


def parse_occurrence_id(turn_id: str) -> tuple[str, int | None] | None:
    """Finds a turn's schedule and due time, if it has a schedule. An extra run has no due time."""
    found = _OCCURRENCE_ID.fullmatch(turn_id)
    return (found[1], int(found[2]) if found[2] else None) if found else None
