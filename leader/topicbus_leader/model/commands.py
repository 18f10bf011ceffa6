"""What can be asked of projects, workspaces and turns, and how the rules refuse it."""

from enum import StrEnum

from msgspec import Struct

from topicbus_leader.model.address import Origin
from topicbus_leader.model.events import ModelEvent
from topicbus_leader.model.pause import Pause
from topicbus_leader.model.state import TurnState
from topicbus_leader.model.turn_facts import TurnFacts
from topicbus_protocol.items import ApprovalAsked, PromptFile


class _OnProject(Struct, frozen=True):
    project_id: str


class CreateProject(_OnProject, frozen=True):
    root: str
    title: str = ""  # By default, the name of its directory.
    machine: str = ""


class UpdateProject(_OnProject, frozen=True):
    """None leaves a field as it is."""

    title: str | None = None
    root: str | None = None
    agent: str | None = None
    model: str | None = None


class DeleteProject(_OnProject, frozen=True):
    force: bool = False  # Delete its workspaces too.


ProjectCommand = CreateProject | UpdateProject | DeleteProject


class _OnWorkspace(Struct, frozen=True):
    workspace_id: str


class CreateWorkspace(_OnWorkspace, frozen=True):
    """The workspace joins the project at `root`. If there is none, one is created as `new_project_id`."""

    path: str
    name: str
    root: str
    new_project_id: str
    machine: str = ""


class UpdateWorkspace(_OnWorkspace, frozen=True):
    title: str | None = None  # An empty title restores the default one.
    project_id: str | None = None


class DeleteWorkspace(_OnWorkspace, frozen=True):
    pass


class Archive(_OnWorkspace, frozen=True):
    pass


class Unarchive(_OnWorkspace, frozen=True):
    pass


class Settle(_OnWorkspace, frozen=True):
    online: bool = False  # With its follower online, a waiting prompt is about to start.


class Unsettle(_OnWorkspace, frozen=True):
    pass


class Snooze(_OnWorkspace, frozen=True):
    until: float


class Wake(_OnWorkspace, frozen=True):
    pass


class Pin(_OnWorkspace, frozen=True):
    pass


class Unpin(_OnWorkspace, frozen=True):
    pass


class PauseWorkspace(_OnWorkspace, frozen=True):
    pause: Pause  # It replaces any pause in force.


class Resume(_OnWorkspace, frozen=True):
    pass


WorkspaceCommand = (CreateWorkspace | UpdateWorkspace | DeleteWorkspace | Archive | Unarchive) | (
    Settle | Unsettle | Snooze | Wake | Pin | Unpin | PauseWorkspace | Resume
)


class _OnTurn(Struct, frozen=True):
    workspace_id: str
    turn_id: str


class QueueTurn(_OnTurn, frozen=True):
    text: str
    origin: Origin | None = None
    files: tuple[PromptFile, ...] = ()
    hops: int = 0
    accepted_before: bool = False  # It is handed off or retried, so a full queue must not lose it.


class StartTurn(_OnTurn, frozen=True):
    joins: str = ""


class EditTurn(_OnTurn, frozen=True):
    text: str


class MoveTurnAhead(_OnTurn, frozen=True):
    moved_at: int  # Higher than that of any earlier move, or `queue_order.FRONT`.


class EndTurn(_OnTurn, frozen=True):
    state: TurnState
    answer: str = ""
    detail: str = ""
    facts: TurnFacts | None = None


class OpenApproval(_OnTurn, frozen=True):
    approval_id: str
    asked: ApprovalAsked
    unasked: bool = False


class CloseApproval(_OnTurn, frozen=True):
    approval_id: str
    verdict: str
    expired: bool = False
    unasked: bool = False


TurnCommand = QueueTurn | StartTurn | EditTurn | MoveTurnAhead | EndTurn | OpenApproval | CloseApproval
Command = ProjectCommand | WorkspaceCommand | TurnCommand


class Rule(StrEnum):
    """The rule that a refused command broke. Users see these values, and receipts store them."""

    UNKNOWN_PROJECT = "unknown-project"
    PROJECT_EXISTS = "project-exists"
    ROOT_TAKEN = "root-taken"
    PROJECT_NOT_EMPTY = "project-not-empty"
    UNKNOWN_WORKSPACE = "unknown-workspace"
    WORKSPACE_EXISTS = "workspace-exists"
    ARCHIVED = "archived"
    ALREADY_ARCHIVED = "already-archived"
    NOT_ARCHIVED = "not-archived"
    NOT_PAUSED = "not-paused"
    TURN_RUNNING = "turn-running"
    APPROVAL_OPEN = "request-open"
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
