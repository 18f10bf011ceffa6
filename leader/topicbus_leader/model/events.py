"""What happened. Events are stored, so their names and fields may only be added to."""

from msgspec import Struct

from topicbus_leader.model.address import Origin
from topicbus_leader.model.state import TurnState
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


class WorkspaceEvent(Struct, frozen=True):
    workspace_id: str


class WorkspaceCreated(WorkspaceEvent, frozen=True, tag="workspace.created"):
    project_id: str
    path: str
    name: str
    machine: str


class WorkspaceUpdated(WorkspaceEvent, frozen=True, tag="workspace.updated"):
    project_id: str
    title: str | None


class WorkspaceDeleted(WorkspaceEvent, frozen=True, tag="workspace.deleted"):
    pass


class Archived(WorkspaceEvent, frozen=True, tag="workspace.archived"):
    pass


class Unarchived(WorkspaceEvent, frozen=True, tag="workspace.unarchived"):
    pass


class Settled(WorkspaceEvent, frozen=True, tag="workspace.settled"):
    at: float


class Unsettled(WorkspaceEvent, frozen=True, tag="workspace.unsettled"):
    pass


class Snoozed(WorkspaceEvent, frozen=True, tag="workspace.snoozed"):
    until: float


class Woken(WorkspaceEvent, frozen=True, tag="workspace.woken"):
    pass


class Pinned(WorkspaceEvent, frozen=True, tag="workspace.pinned"):
    pass


class Unpinned(WorkspaceEvent, frozen=True, tag="workspace.unpinned"):
    pass


class TurnEvent(Struct, frozen=True):
    """These are forgotten with their turn, so whatever must outlast it is an event of its own."""

    workspace_id: str
    turn_id: str


class TurnRequested(TurnEvent, frozen=True, tag="turn.requested"):
    text: str
    origin: Origin | None
    files: tuple[PromptFile, ...]
    hops: int
    at: float


class TurnStarted(TurnEvent, frozen=True, tag="turn.started"):
    pass


class TurnEdited(TurnEvent, frozen=True, tag="turn.amended"):
    text: str


class TurnMovedAhead(TurnEvent, frozen=True, tag="turn.hastened"):
    rank: int


class TurnEnded(TurnEvent, frozen=True, tag="turn.ended"):
    state: TurnState
    answer: str
    detail: str


class ApprovalOpened(TurnEvent, frozen=True, tag="request.opened"):
    request_id: str
    asked: ApprovalAsked


class ApprovalClosed(TurnEvent, frozen=True, tag="request.closed"):
    request_id: str
    verdict: str


ModelEvent = (
    (ProjectCreated | ProjectUpdated | ProjectDeleted)
    | (WorkspaceCreated | WorkspaceUpdated | WorkspaceDeleted | Archived | Unarchived)
    | (Settled | Unsettled | Snoozed | Woken | Pinned | Unpinned)
    | (
        TurnRequested
        | TurnStarted
        | TurnEdited
        | TurnMovedAhead
        | TurnEnded
        | ApprovalOpened
        | ApprovalClosed
    )
)
