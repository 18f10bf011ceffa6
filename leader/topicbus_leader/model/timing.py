"""When a schedule's occurrences are."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from topicbus_shared.base.zones import load_zone

MIN_INTERVAL_S = 60


class Timing(Struct, frozen=True, omit_defaults=True):
    """With neither `crons` nor `every_s`, there is one occurrence."""

    zone: str
    words: str = "once"  # As the user is shown it.
    crons: tuple[str, ...] = ()  # 9:00 and 17:30 take one expression each.
    every_s: int = 0
    wait_s: int = 0  # Set if its one occurrence was given as a duration.

    @property
    def repeats(self) -> bool:
        return bool(self.crons or self.every_s)

    def next_after(self, after: float, due_at: int) -> int | None:
        """Finds the first occurrence later than `after`. An interval counts from the occurrence `due_at`."""
        if self.every_s:
            return due_at + (int((after - due_at) // self.every_s) + 1) * self.every_s
        firsts = (next(_matches(cron, self.zone, after), None) for cron in self.crons)
        return min(filter(None, firsts), default=None)

    def following(self, due_at: int) -> Iterator[int]:
        """Yields the occurrences after this one."""
        while (later := self.next_after(due_at, due_at)) is not None:
            yield (due_at := later)


def _matches(cron: str, zone: str, after: float) -> Iterator[int]:
    from cronsim import CronSim

    times = (
        int(match.timestamp()) for match in CronSim(cron, datetime.fromtimestamp(after, load_zone(zone)))
    )
    # In the hour that the end of daylight saving repeats, the first match can be in that hour's first pass.
    return (time for time in times if time > after)
