"""What the events add up to."""

from enum import StrEnum

from msgspec import Struct, field

from topicbus_leader.model.address import Origin
from topicbus_protocol.items import Prompt, PromptFile
from topicbus_shared.base.naming import follow_command


class TurnState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    ANSWERED = "answered"
    FAILED = "failed"
    STOPPED = "stopped"
    SKIPPED = "skipped"
    INTERRUPTED = "interrupted"
    PARKED = "parked"
    MOVED = "moved"  # It goes on as a new turn of another workspace.


class ProjectRecord(Struct, frozen=True):
    id: str
    root: str
    title: str
    machine: str = ""  # Empty for the leader's own.
    agent: str = ""  # The defaults for its workspaces.
    model: str = ""
    deleted: bool = False


class WorkspaceRecord(Struct, frozen=True):
    id: str
    project_id: str
    path: str
    name: str
    machine: str = ""
    title: str | None = None  # Of its topic, if the user chose one. It beats `title_style`.
    waiting: int = 0
    running: int = 0
    requests: tuple[str, ...] = ()  # The open ones.
    # When the newest waiting prompt came, unless a turn has failed since.
    unclaimed_since: float | None = None
    archived: bool = False
    pinned: bool = False
    settled_at: float | None = None
    snoozed_until: float | None = None
    deleted: bool = False  # It stays on record, for its transcript.

    @property
    def follow_command(self) -> str:
        return follow_command(self.path, self.name)

    def is_snoozed(self, now: float) -> bool:
        return self.snoozed_until is not None and now < self.snoozed_until


class TurnRecord(Struct, frozen=True):
    id: str
    workspace_id: str
    text: str
    origin: Origin | None
    files: tuple[PromptFile, ...] = ()
    hops: int = 0  # How many agents in a row have passed it on. 0 for the user's own.
    state: TurnState = TurnState.WAITING
    rank: int | None = None  # Set once it is hastened: the lowest runs first.

    @property
    def prompt(self) -> Prompt:
        return Prompt(self.id, self.text, self.files)

    @property
    def is_open(self) -> bool:
        return self.state in (TurnState.WAITING, TurnState.RUNNING)


class ModelState(Struct, frozen=True):
    """All of it, or just the part that a command names: a long queue must not slow a decision."""

    projects: dict[str, ProjectRecord] = field(default_factory=dict)
    workspaces: dict[str, WorkspaceRecord] = field(default_factory=dict)
    turns: dict[str, TurnRecord] = field(default_factory=dict)
