"""What the events add up to: projects, workspaces, turns and approvals."""

import math
from enum import Enum, StrEnum, auto

from msgspec import Struct, field

from topicbus_leader.model.address import Origin
from topicbus_leader.model.pause import Pause
from topicbus_protocol import queue_order
from topicbus_protocol.items import Option, Prompt, PromptFile
from topicbus_shared.base.ids import digest


class TurnState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    ANSWERED = "answered"
    FAILED = "failed"
    STOPPED = "stopped"
    SKIPPED = "skipped"
    INTERRUPTED = "interrupted"
    PARKED = "parked"
    MOVED = "moved"  # It was handed off, and goes on as a new turn of another workspace.


class ApprovalState(Enum):
    OPEN = auto()
    ANSWERED = auto()
    EXPIRED = auto()  # Its turn ended first.


class ProjectRecord(Struct, frozen=True):
    id: str
    root: str
    title: str
    machine: str = ""  # Its scope: see `store/hosts.py`. Empty for the first machine that led.
    agent: str = ""  # The agent and the model are the defaults for its workspaces.
    model: str = ""
    deleted: bool = False


class WorkspaceRecord(Struct, frozen=True):
    id: str
    project_id: str
    path: str
    name: str
    machine: str = ""
    title: str | None = None  # The topic's title, if the user chose one. It overrides `title_style`.
    waiting: int = 0  # These two count its turns.
    running: int = 0
    # When the newest waiting prompt came. None if none waits, or if a turn has failed since.
    last_queued_at: float | None = field(name="unclaimed_since", default=None)
    archived: bool = False
    pinned: bool = False
    settled_at: float | None = None
    snoozed_until: float | None = None
    deleted: bool = False  # The record stays, for its transcript.
    pause: Pause | None = None

    @property
    def shown_name(self) -> str:
        """What the user calls it."""
        return self.title or self.name

    @property
    def is_busy(self) -> bool:
        """A turn runs, or one is waiting and the workspace is not archived."""
        return bool(self.running or (self.waiting and not self.archived))

    def is_snoozed(self, now: float) -> bool:
        return self.snoozed_until is not None and now < self.snoozed_until


class TurnRecord(Struct, frozen=True):
    id: str
    workspace_id: str
    text: str
    origin: Origin | None  # None if the prompt did not come from the chat.
    files: tuple[PromptFile, ...] = ()
    hops: int = 0  # How many agents in a row have passed the prompt on. 0 for the user's own.
    state: TurnState = TurnState.WAITING
    moved_at: int | None = field(name="rank", default=None)  # The store's revision when it was moved ahead.
    joins: str = ""  # The turn that took it as a steering message. It ends with that turn.

    @property
    def prompt(self) -> Prompt:
        return Prompt(self.id, self.text, self.files)

    @property
    def is_open(self) -> bool:
        return self.state in (TurnState.WAITING, TurnState.RUNNING)

    @property
    def rank(self) -> float:
        """Its rank in the queue. Turns that were not moved tie, and the store orders them by arrival."""
        return queue_order.rank(math.inf, moved_at=self.moved_at)

    @property
    def successor_id(self) -> str | None:
        """The id of the turn that carries on its prompt, if it was handed off or is ever retried."""
        if self.is_open:
            return None
        return id_after_handoff(self.id) if self.state is TurnState.MOVED else id_after_retry(self.id)


class ApprovalRecord(Struct, frozen=True):
    id: str
    workspace_id: str
    turn_id: str
    follower_request_id: str  # The follower's own id for it, which the answer must name.
    options: tuple[Option, ...]
    takes_text: bool
    state: ApprovalState = ApprovalState.OPEN
    verdict: str = ""  # The user's answer, as the chat shows it.


class ModelState(Struct, frozen=True):
    """The whole state, or only the part that a command needs, so that a long queue slows no decision."""

    projects: dict[str, ProjectRecord] = field(default_factory=dict)
    workspaces: dict[str, WorkspaceRecord] = field(default_factory=dict)
    turns: dict[str, TurnRecord] = field(default_factory=dict)
    approvals: dict[str, ApprovalRecord] = field(default_factory=dict)


# A journal never runs an id twice, so a prompt needs a new one to run again. Deriving it from the old id
# makes a repeated handoff or retry harmless.
def id_after_handoff(turn_id: str) -> str:
    return digest(turn_id, "moved")


def id_after_retry(turn_id: str) -> str:
    return digest(turn_id, "again")
