"""Prints `topicbus schedule list`."""

import time
from collections.abc import Sequence

from topicbus.cli.output.terminal import print_table
from topicbus_leader.api import ScheduleStatus
from topicbus_shared.base.text import clip, excerpt
from topicbus_shared.base.times import show_date
from topicbus_shared.base.zones import load_zone


def print_schedules(schedules: Sequence[ScheduleStatus]) -> None:
    if not schedules:
        print("Nothing is scheduled. `topicbus schedule add` queues a prompt later.")
        return
    rows = [
        (
            schedule.id,
            schedule.workspace,
            schedule.when,
            show_date(schedule.next_at, time.time(), load_zone(schedule.zone))
            if schedule.next_at
            else "held",
            schedule.zone,
            schedule.runs,
            schedule.skipped,
            clip(excerpt(schedule.text), 60) or f"({schedule.kind})",
        )
        for schedule in schedules
    ]
    print_table(("ID", "Workspace", "When", "Next", "Zone", "Runs", "Skipped", "Prompt"), rows)
