"""What can be asked of projects, workspaces and turns, and how it is refused."""

from enum import StrEnum

from msgspec import Struct

from topicbus_leader.model.address import Origin
from topicbus_leader.model.events import ModelEvent
from topicbus_leader.model.state import TurnState
from topicbus_protocol.items import ApprovalAsked, PromptFile


class ProjectCommand(Struct, frozen=True):
    project_id: str


class CreateProject(ProjectCommand, frozen=True):
    root: str
    title: str = ""  # By default, its directory's name.
    machine: str = ""


class UpdateProject(ProjectCommand, frozen=True):
    """None leaves a field as it is."""

    title: str | None = None
    root: str | None = None
    agent: str | None = None
    model: str | None = None


class DeleteProject(ProjectCommand, frozen=True):
    force: bool = False


class WorkspaceCommand(Struct, frozen=True):
    workspace_id: str


class CreateWorkspace(WorkspaceCommand, frozen=True):
    path: str
    name: str
    root: str  # It joins the project that has this root. If none has, one is created,
    new_project_id: str  # with this id.
    machine: str = ""


class UpdateWorkspace(WorkspaceCommand, frozen=True):
    title: str | None = None  # Empty resets it.
    project_id: str | None = None


class DeleteWorkspace(WorkspaceCommand, frozen=True):
    pass


class Archive(WorkspaceCommand, frozen=True):
    pass


class Unarchive(WorkspaceCommand, frozen=True):
    pass


class SettleWorkspace(WorkspaceCommand, frozen=True):
    attended: bool = False  # A follower is online, so whatever waits is about to start.


class Unsettle(WorkspaceCommand, frozen=True):
    pass


class Snooze(WorkspaceCommand, frozen=True):
    until: float


class Wake(WorkspaceCommand, frozen=True):
    pass


class Pin(WorkspaceCommand, frozen=True):
    pass


class Unpin(WorkspaceCommand, frozen=True):
    pass


class TurnCommand(Struct, frozen=True):
    workspace_id: str
    turn_id: str


class QueueTurn(TurnCommand, frozen=True):
    text: str
    origin: Origin | None = None
    files: tuple[PromptFile, ...] = ()
    hops: int = 0
    inherited: bool = False  # Accepted once already, so it is not turned away.


class StartTurn(TurnCommand, frozen=True):
    pass


class EditTurn(TurnCommand, frozen=True):
    text: str


class MoveTurnAhead(TurnCommand, frozen=True):
    rank: int  # Above every earlier one.


class EndTurn(TurnCommand, frozen=True):
    state: TurnState
    answer: str = ""
    detail: str = ""


class OpenApproval(TurnCommand, frozen=True):
    request_id: str
    asked: ApprovalAsked


class CloseApproval(TurnCommand, frozen=True):
    request_id: str
    verdict: str


Command = ProjectCommand | WorkspaceCommand | TurnCommand


class Rule(StrEnum):
    UNKNOWN_PROJECT = "unknown-project"
    PROJECT_EXISTS = "project-exists"
    ROOT_TAKEN = "root-taken"
    PROJECT_NOT_EMPTY = "project-not-empty"
    UNKNOWN_WORKSPACE = "unknown-workspace"
    WORKSPACE_EXISTS = "workspace-exists"
    ARCHIVED = "archived"
    ALREADY_ARCHIVED = "already-archived"
    NOT_ARCHIVED = "not-archived"
    TURN_RUNNING = "turn-running"
    REQUEST_OPEN = "request-open"
    PROMPT_WAITING = "prompt-waiting"
    TIME_PAST = "time-past"
    UNKNOWN_TURN = "unknown-turn"
    FOREIGN_TURN = "foreign-turn"
    TURN_EXISTS = "turn-exists"
    TURN_STARTED = "turn-started"
    TURN_ENDED = "turn-ended"
    QUEUE_FULL = "queue-full"


class Refusal(Struct, frozen=True):
    rule: Rule
    text: str

    def __str__(self) -> str:
        return f"{self.text} (rule: {self.rule})"


Decision = list[ModelEvent] | Refusal
