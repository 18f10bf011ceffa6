"""What happened. Events are stored, so their names and fields may only be added to."""

from msgspec import Struct

from topicbus_leader.orchestration.state import TurnState
from topicbus_leader.telegram.places import Origin
from topicbus_protocol.items import File


class ProjectCreated(Struct, frozen=True, tag="project.created"):
    project_id: str
    root: str
    title: str


class WorkspaceCreated(Struct, frozen=True, tag="workspace.created"):
    workspace_id: str
    project_id: str
    path: str
    name: str


class TurnRequested(Struct, frozen=True, tag="turn.requested"):
    workspace_id: str
    turn_id: str
    text: str
    origin: Origin | None
    files: tuple[File, ...]
    hops: int


class TurnStarted(Struct, frozen=True, tag="turn.started"):
    workspace_id: str
    turn_id: str


class TurnAmended(Struct, frozen=True, tag="turn.amended"):
    workspace_id: str
    turn_id: str
    text: str


class TurnHastened(Struct, frozen=True, tag="turn.hastened"):
    workspace_id: str
    turn_id: str
    rank: int


class TurnEnded(Struct, frozen=True, tag="turn.ended"):
    workspace_id: str
    turn_id: str
    state: TurnState
    answer: str
    detail: str


Event = (
    ProjectCreated | WorkspaceCreated | TurnRequested | TurnStarted | TurnAmended | TurnHastened | TurnEnded
)
