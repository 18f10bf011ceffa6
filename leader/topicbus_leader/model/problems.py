"""What is wrong right now. Each problem is logged once, and `topicbus status` lists it while it lasts."""

import logging
from collections.abc import Hashable
from typing import NamedTuple

log = logging.getLogger(__name__)


class Job(NamedTuple):
    """Something that the leader keeps trying, and that can have one problem at a time."""

    name: str  # For the log, such as "sending to api".
    key: Hashable = None  # Tells apart two jobs of the same name.


class Problems:
    """Owns the current problem of each job. It lives in memory, so each epoch starts with none."""

    def __init__(self) -> None:
        self._open: dict[Job, str] = {}

    def report(self, job: Job, text: str) -> None:
        if self._open.get(job) != text:
            self._open[job] = text
            log.warning("%s", text)

    def clear(self, job: Job) -> None:
        if self._open.pop(job, None):
            log.info("Working again: %s", job.name)

    def current(self) -> list[str]:
        return list(self._open.values())


def describe_lost_store(error: Exception) -> str:
    """This machine cannot tell whether the database is down, or only out of its own reach."""
    return f"{error} Unless another machine reaches it, messages wait at Telegram, and followers work on."
