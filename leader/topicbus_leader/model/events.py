"""What happened. Events are stored, so their tags and stored field names must never change."""

from msgspec import Struct, field

from topicbus_leader.model.address import Origin
from topicbus_leader.model.pause import Pause
from topicbus_leader.model.state import TurnState
from topicbus_leader.model.turn_facts import TurnFacts
from topicbus_protocol.items import ApprovalAsked, PromptFile


class ProjectCreated(Struct, frozen=True, tag="project.created"):
    project_id: str
    root: str
    title: str
    machine: str


class ProjectUpdated(Struct, frozen=True, tag="project.updated"):
    project_id: str
    root: str
    title: str
    agent: str
    model: str


class ProjectDeleted(Struct, frozen=True, tag="project.deleted"):
    project_id: str


ProjectEvent = ProjectCreated | ProjectUpdated | ProjectDeleted


class _OfWorkspace(Struct, frozen=True):
    workspace_id: str


class WorkspaceCreated(_OfWorkspace, frozen=True, tag="workspace.created"):
    project_id: str
    path: str
    name: str
    machine: str


class WorkspaceUpdated(_OfWorkspace, frozen=True, tag="workspace.updated"):
    project_id: str
    title: str | None


class WorkspaceDeleted(_OfWorkspace, frozen=True, tag="workspace.deleted"):
    pass


class Archived(_OfWorkspace, frozen=True, tag="workspace.archived"):
    pass


class Unarchived(_OfWorkspace, frozen=True, tag="workspace.unarchived"):
    pass


class Settled(_OfWorkspace, frozen=True, tag="workspace.settled"):
    at: float


class Unsettled(_OfWorkspace, frozen=True, tag="workspace.unsettled"):
    pass


class Snoozed(_OfWorkspace, frozen=True, tag="workspace.snoozed"):
    until: float


class Woken(_OfWorkspace, frozen=True, tag="workspace.woken"):
    pass


class Pinned(_OfWorkspace, frozen=True, tag="workspace.pinned"):
    pass


class Unpinned(_OfWorkspace, frozen=True, tag="workspace.unpinned"):
    pass


class Paused(_OfWorkspace, frozen=True, tag="workspace.paused"):
    pause: Pause


class Resumed(_OfWorkspace, frozen=True, tag="workspace.resumed"):
    pause: Pause  # The one that has ended.


WorkspaceEvent = (WorkspaceCreated | WorkspaceUpdated | WorkspaceDeleted | Archived | Unarchived) | (
    Settled | Unsettled | Snoozed | Woken | Pinned | Unpinned | Paused | Resumed
)


class _OfTurn(Struct, frozen=True):
    """Retention deletes these with their turn. Whatever must outlast a turn is a workspace's event."""

    workspace_id: str
    turn_id: str


class TurnQueued(_OfTurn, frozen=True, tag="turn.requested"):
    text: str
    origin: Origin | None
    files: tuple[PromptFile, ...]
    hops: int
    at: float


class TurnStarted(_OfTurn, frozen=True, tag="turn.started"):
    joins: str = ""


class TurnEdited(_OfTurn, frozen=True, tag="turn.amended"):
    text: str


class TurnMovedAhead(_OfTurn, frozen=True, tag="turn.hastened"):
    moved_at: int = field(name="rank")


class TurnEnded(_OfTurn, frozen=True, omit_defaults=True, tag="turn.ended"):
    state: TurnState
    answer: str
    detail: str
    facts: TurnFacts | None = None


class ApprovalOpened(_OfTurn, frozen=True, tag="request.opened"):
    approval_id: str = field(name="request_id")
    asked: ApprovalAsked
    unasked: bool = False  # It was never shown, and closes in the same commit.


class ApprovalClosed(_OfTurn, frozen=True, tag="request.closed"):
    approval_id: str = field(name="request_id")
    verdict: str  # What the chat shows in place of its buttons.
    expired: bool = False
    unasked: bool = False  # The follower allowed it, not the user.


TurnEvent = (
    TurnQueued | TurnStarted | TurnEdited | TurnMovedAhead | TurnEnded | ApprovalOpened | ApprovalClosed
)
ModelEvent = ProjectEvent | WorkspaceEvent | TurnEvent
