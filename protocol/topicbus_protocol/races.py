"""The errands of a race. All but `ABANDON` go to the follower of the workspace that the race began in."""

from enum import StrEnum

import msgspec
from msgspec import Struct

from topicbus_protocol.items import GitAction, Id

RACE_ACTION = "race"


class RaceStep(StrEnum):
    BEGIN = "begin"  # Answered by `RaceBegun`. Each of the others is answered by `RaceStepEnded`.
    MEASURE = "measure"
    DIFF = "diff"
    KEEP = "keep"
    REMOVE = "remove"
    CLEAR = "clear"
    ABANDON = "abandon"  # To an entrant, in place of `CLEAR`, once the first workspace is gone.


class RaceErrand(Struct, frozen=True, omit_defaults=True):
    """Travels as JSON, in the argument of a `GitAction`."""

    step: str  # A `RaceStep`. A follower reports any other as failed.
    race_id: Id
    agent: str = ""  # The entrant, to measure, diff, keep or remove.
    agents: tuple[str, ...] = ()  # To begin. An agent's second entrant is such as "claude.2".
    version: str = ""  # To keep: that of the `RaceChanges` which the user has seen.

    def as_action(self) -> GitAction:
        return GitAction(RACE_ACTION, msgspec.json.encode(self).decode())
