"""What can be asked of projects, workspaces and turns, and how it is refused."""

from enum import StrEnum

from msgspec import Struct

from topicbus_leader.orchestration.state import TurnState
from topicbus_leader.telegram.places import Origin
from topicbus_protocol.items import File


class OpenWorkspace(Struct, frozen=True):
    """Creates the workspace and its project, where they do not exist yet."""

    workspace_id: str
    path: str
    name: str
    project_id: str
    project_root: str


class RequestTurn(Struct, frozen=True):
    workspace_id: str
    turn_id: str
    text: str
    origin: Origin | None = None
    files: tuple[File, ...] = ()
    hops: int = 0
    inherited: bool = False  # Accepted once already, so a full queue does not turn it away.


class StartTurn(Struct, frozen=True):
    workspace_id: str
    turn_id: str


class AmendTurn(Struct, frozen=True):
    workspace_id: str
    turn_id: str
    text: str


class HastenTurn(Struct, frozen=True):
    workspace_id: str
    turn_id: str
    rank: int  # Above every earlier one.


class EndTurn(Struct, frozen=True):
    workspace_id: str
    turn_id: str
    state: TurnState
    answer: str = ""
    detail: str = ""


Command = OpenWorkspace | RequestTurn | StartTurn | AmendTurn | HastenTurn | EndTurn


class Rule(StrEnum):
    UNKNOWN_WORKSPACE = "unknown-workspace"
    UNKNOWN_TURN = "unknown-turn"
    FOREIGN_TURN = "foreign-turn"
    TURN_EXISTS = "turn-exists"
    TURN_STARTED = "turn-started"
    TURN_ENDED = "turn-ended"
    QUEUE_FULL = "queue-full"


class Refusal(Struct, frozen=True):
    rule: Rule
    text: str
