"""A race: one prompt, given to several agents in worktrees of their own. Its record, and its pure rules."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from topicbus_leader.model.usage import Usage, total
from topicbus_leader.model.user_message import UserMessage
from topicbus_protocol.items import Ended, RaceChanges, TurnOutcome
from topicbus_shared.base.text import excerpt

MIN_ENTRANTS, MAX_ENTRANTS = 2, 4
MAX_OPEN = 10
CARD_REF_PREFIX = "race/"


class EntrantStage(StrEnum):
    """How far the race has taken an entrant. What its agent is doing is read from its workspace."""

    STARTING = "starting"
    UNSTARTED = "unstarted"  # It could not start, and never gets the prompt.
    PROMPTED = "prompted"
    REMOVING = "removing"  # Its workspace is deleted, and the removal of its worktree has been asked for.
    UNREMOVED = "unremoved"  # That removal failed.
    REMOVED = "removed"  # Its worktree is gone. Its topic may be still to go.


class Entrant(Struct, frozen=True):
    label: str  # Its agent's name. A second entrant with that agent is `claude.2`.
    stage: EntrantStage = EntrantStage.STARTING
    workspace_id: str = ""  # Empty until it has a worktree.
    problem: str = ""  # Why it did not start, its last turn failed or its worktree stays.
    outcome: TurnOutcome | None = None  # Of its last turn.
    seconds: float = 0.0  # Of all its turns, as is `usage`.
    usage: Usage = Usage()
    changes: RaceChanges | None = None
    changed_outside: str = ""  # Names what it changed outside the workspace's directory, which no Keep takes.
    needs_measuring: bool = False
    is_measuring: bool = False
    unmeasured_cause: str = ""  # Why the last measuring failed.
    check_follows: bool = False
    check_passed: bool | None = None  # None unless a check has run on its files as they are.
    kept_version: str = ""  # Of the changes that were kept.

    @property
    def agent(self) -> str:
        return self.label.partition(".")[0]

    @property
    def has_changes(self) -> bool:
        return self.changes is not None and self.changes.files > 0

    @property
    def is_kept(self) -> bool:
        """A Keep that failed halfway does not count, since it must be tapped again."""
        return bool(self.kept_version and self.changes and self.changes.is_kept)

    @property
    def is_leaving(self) -> bool:
        return self.stage in (EntrantStage.REMOVING, EntrantStage.UNREMOVED, EntrantStage.REMOVED)


class Race(Struct, frozen=True):
    id: str
    workspace_id: str  # The one that it began in. Its follower does all the work in the repository.
    at: float
    summary: str  # The prompt, in one line.
    entrants: tuple[Entrant, ...]
    has_begun: bool = False  # The worktrees have been made.
    remarks: str = ""  # What they lack.
    keeping: str = ""  # The label of the entrant whose Keep is under way.
    is_ending: bool = False  # The user has agreed to its end. It is over once its removals are.
    leaves_the_rest: bool = False  # They have given up on the removals that failed.
    announced: tuple[str, ...] | None = None  # Who was done when the user was last told that it is decided.
    card_digest: str = ""  # Of what its card shows. Empty if it has none.
    card_at: float = 0.0  # When its card was last posted.

    @property
    def card_ref(self) -> str:
        return CARD_REF_PREFIX + self.id

    @property
    def kept(self) -> Entrant | None:
        return next((entrant for entrant in self.entrants if entrant.is_kept), None)

    def entrant(self, label: str) -> Entrant | None:
        return next((entrant for entrant in self.entrants if entrant.label == label), None)

    def with_entrant(self, changed: Entrant) -> "Race":
        return replace(
            self, entrants=tuple(changed if e.label == changed.label else e for e in self.entrants)
        )


class RaceRequest(Struct, frozen=True):
    """What the user asked for, before any of it is checked."""

    workspace_id: str
    agents: tuple[str, ...]
    prompt: UserMessage


def entrants_for(agents: Sequence[str]) -> tuple[Entrant, ...]:
    seen: Counter[str] = Counter()
    entrants = []
    for agent in agents:
        seen[agent] += 1
        entrants.append(Entrant(agent if seen[agent] == 1 else f"{agent}.{seen[agent]}"))
    return tuple(entrants)


def after_turn(entrant: Entrant, ended: Ended, usage: Usage) -> Entrant:
    return replace(
        entrant,
        outcome=ended.outcome,
        problem=excerpt(ended.detail),
        seconds=entrant.seconds + ended.seconds,
        usage=total([entrant.usage, usage]),
        needs_measuring=True,
        check_follows=ended.check_follows,
        check_passed=None if ended.changes else entrant.check_passed,
    )


def in_words(names: Sequence[str]) -> str:
    """Joins names as a sentence does: a, b and c."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
