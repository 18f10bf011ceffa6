"""The schedules, as `topicbus schedule list` shows them."""

from msgspec import Struct

from topicbus_leader.store import records, schedules
from topicbus_leader.store.snapshot import read_snapshot
from topicbus_shared.bus.remote import require_local
from topicbus_shared.config.home import Home


class ScheduleStatus(Struct, frozen=True):
    id: str
    workspace: str | None  # None for a digest.
    kind: str
    text: str
    when: str
    cron: str | None
    every_s: int | None
    zone: str
    next_at: int | None  # None while it is held.
    runs: int
    late: int
    skipped: int
    missed: int


def list_schedules(home: Home) -> list[ScheduleStatus]:
    require_local(home)
    with read_snapshot(home) as db:
        if db is None:
            return []
        return [
            ScheduleStatus(
                schedule.id,
                records.name_of(db, schedule.workspace_id) if schedule.workspace_id else None,
                schedule.kind,
                schedule.text,
                schedule.timing.words,
                "; ".join(schedule.timing.crons) or None,
                schedule.timing.every_s or None,
                schedule.timing.zone,
                schedule.due_at,
                schedule.runs,
                schedule.late,
                schedule.skipped,
                schedule.missed,
            )
            for schedule in schedules.every(db)
        ]
