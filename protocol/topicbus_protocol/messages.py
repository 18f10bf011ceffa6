"""The messages that travel in envelopes. Each is lost with its connection; only items are durable."""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.items import BirthIdentity, Count, Id, Line, Pid

MAX_BATCH = 256
BATCH_BYTES = 1024 * 1024  # A batch takes no further item past this.
MAX_NAME_CHARS = 100
MAX_FILE_BYTES = 50_000_000
MAX_POST_CHARS = 16_000
MAX_PROMPT_CHARS = 500_000
PROGRESS_CHARS = 2000

Name = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]+\Z", max_length=MAX_NAME_CHARS)]


Key = Annotated[bytes, Meta(min_length=32, max_length=32)]


class JournalPosition(Struct, frozen=True):
    """How far a journal has come in both streams."""

    journal_id: Id
    store_id: Line  # The leader's store that it last registered with; empty if none.
    delivery_cursor: Count
    report_acked: Count
    report_head: Count


class BaseMessage(Struct, frozen=True, tag_field="kind"):
    """Each subclass pins its `tag`, which is on the wire and in stores: a rename must not change it."""


class Register(BaseMessage, frozen=True, tag="register"):
    build: Line
    capabilities: frozenset[str]
    path: Line
    name: Name
    project_root: Line
    birth: BirthIdentity
    position: JournalPosition
    requires: frozenset[str] = frozenset()
    session: Line = ""
    agent: Line = ""  # What runs the turns, for the topic's greeting.
    caution: Line = ""  # What the user should know before prompting it.


class Registered(BaseMessage, frozen=True, tag="registered"):
    build: str
    capabilities: frozenset[str]
    epoch: int
    generation: int
    store_id: str
    report_cursor: int
    void_through: int  # Prompts admitted at or below this delivery must not run.
    delivery_head: int  # What was asked while it was away must be admitted before a turn starts.
    slot: str
    chat_id: int | None
    thread_id: int | None
    overrides: dict[str, str] = {}  # The leader's flags and variables, for a successor to be started with.


class Batch(BaseMessage, frozen=True):
    """Consecutive items. They stay encoded, so that one unreadable item blocks no other."""

    first: Count
    items: Annotated[list[Raw], Meta(min_length=1, max_length=MAX_BATCH)]

    def unseen(self, cursor: int) -> list[tuple[int, Raw]]:
        """The numbered items past `cursor`. A resent one is passed over; a gap is refused."""
        if self.first > cursor + 1:
            raise ProtocolError(RefusalReason.OUT_OF_ORDER, f"item {self.first} does not follow {cursor}")
        return [(seq, item) for seq, item in enumerate(self.items, self.first) if seq > cursor]


class Deliveries(Batch, frozen=True, tag="deliveries"):
    pass


class Reports(Batch, frozen=True, tag="reports"):
    pass


class Ack(BaseMessage, frozen=True, tag="ack"):
    cursor: Count


class Ping(BaseMessage, frozen=True, tag="ping"):
    vigilant: bool = False  # Its sender would replace a frozen leader, so it should ping often.


class Pong(BaseMessage, frozen=True, tag="pong"):
    interval_s: float  # When to ping next.


class Goodbye(BaseMessage, frozen=True, tag="goodbye"):
    on_exit: str = "keep"  # Or "close" or "delete": what should become of the topic.


class Refused(BaseMessage, frozen=True, tag="refused"):
    reason: str
    detail: str


class ProgressStep(Struct, frozen=True):
    title: str
    status: str = ""  # pending, in_progress, completed or failed
    detail: str = ""


class Progress(BaseMessage, frozen=True, tag="progress"):
    """The running turn so far. Each replaces the one before."""

    prompt_id: Id
    text: str = ""
    tools: tuple[ProgressStep, ...] = ()
    plan: tuple[ProgressStep, ...] = ()


class FetchFile(BaseMessage, frozen=True, tag="fetch"):
    prompt_id: Id
    index: Count


class Chunk(BaseMessage, frozen=True, tag="chunk"):
    data: bytes
    last: bool


class AgentPost(BaseMessage, frozen=True, tag="post"):
    """A notice for a workspace's topic; or, with chunks to follow, a file."""

    id: Id
    workspace: Line
    text: Annotated[str, Meta(max_length=MAX_POST_CHARS)]
    file_name: Line | None = None


class AgentMessage(BaseMessage, frozen=True, tag="relay"):
    """A message from one workspace's agent to another's."""

    id: Id
    workspace: Line
    target: Line
    text: Annotated[str, Meta(max_length=MAX_POST_CHARS)]


class Standby(BaseMessage, frozen=True, tag="standby"):
    pid: Pid


class Inspect(BaseMessage, frozen=True, tag="inspect"):
    pass


class Inspection(BaseMessage, frozen=True, tag="inspection"):
    standbys: list[int]
    problems: list[str]


class HandOff(BaseMessage, frozen=True, tag="move"):
    id: Id
    source: Line
    target: Line


class ResolveParked(BaseMessage, frozen=True, tag="unpark"):
    ids: tuple[Count, ...]
    retry: bool  # Else they are dropped.


class ReviewCleanup(BaseMessage, frozen=True, tag="review"):
    pass


class CleanupEntry(Struct, frozen=True, omit_defaults=True):
    name: str
    slot: str
    reason: str = ""


class CleanupReview(BaseMessage, frozen=True, tag="reviewed"):
    id: str
    candidates: list[CleanupEntry]
    kept: list[CleanupEntry]


class ConfirmCleanup(BaseMessage, frozen=True, tag="confirm"):
    id: Line


class CleanupResult(BaseMessage, frozen=True, tag="cleaned"):
    deleted: list[CleanupEntry]
    blocked: list[CleanupEntry]
    unknown: list[CleanupEntry]
    failed: bool = False  # Telegram refused one, or its outcome is unknown.


class ResolveDeletion(BaseMessage, frozen=True, tag="settle"):
    """The operator's word on a deletion whose outcome is unknown."""

    workspace: Line
    gone: bool


class AdminRequest(BaseMessage, frozen=True, tag="order"):
    """One command about a project or a workspace."""

    id: Id
    subject: Line  # "project" or "workspace"
    verb: Line
    target: Line  # What it is called; or, to create it, its directory.
    fields: dict[Line, Line] = {}


class SubmitPrompt(BaseMessage, frozen=True, tag="submit"):
    """A prompt from a terminal or a program. `id` becomes its turn's."""

    id: Id
    workspace: Line
    text: Annotated[str, Meta(max_length=MAX_PROMPT_CHARS)]


class AnswerApproval(BaseMessage, frozen=True, tag="decide"):
    """An answer to an open request: the place of one of its options, or words."""

    request_id: Line
    answer: Count | Annotated[str, Meta(max_length=MAX_PROMPT_CHARS)]


class StopRunningTurn(BaseMessage, frozen=True, tag="halt"):
    workspace: Line


class Watch(BaseMessage, frozen=True, tag="watch"):
    """Asks for `News`, which comes once there is any. Without `after`, it begins with the open turns."""

    workspace: Line = ""
    turn_id: Line = ""
    after: Count | None = None


class Event(Struct, frozen=True, omit_defaults=True):
    """Something that happened in a workspace."""

    type: str
    workspace: str
    turn_id: str = ""
    text: str = ""  # A prompt, an answer or the end of one so far, a request's title, or its verdict.
    detail: str = ""
    state: str = ""  # How a turn ended.
    successor: str = ""  # The turn that a moved one goes on as.
    request_id: str = ""
    options: tuple[str, ...] = ()
    takes_text: bool = False
    tools: tuple[ProgressStep, ...] = ()


class EventPage(BaseMessage, frozen=True, tag="news"):
    events: list[Event]
    cursor: Count
    workspace_id: str = ""  # To ask by from now on, since a name or a slot can come to mean another.


class Invite(BaseMessage, frozen=True, tag="invite"):
    public_key: Key
    machine: Line = ""  # Else the machine proposes its name.


class Invited(BaseMessage, frozen=True, tag="invited"):
    leader_key: Key
    listen: str


class Enrol(BaseMessage, frozen=True, tag="enrol"):
    """The one thing that an invitation's key may say."""

    public_key: Key
    machine: Line


class Revoke(BaseMessage, frozen=True, tag="revoke"):
    machine: Line


class DeclareGone(BaseMessage, frozen=True, tag="forsake"):
    """The operator's word that a follower which cannot be proved dead is gone."""

    name: Line  # Of a machine, or of one workspace.


class Done(BaseMessage, frozen=True, tag="done"):
    text: str


class OpenTap(BaseMessage, frozen=True, tag="tap"):
    workspaces: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    payloads: bool = False


class TapLine(Struct, frozen=True, omit_defaults=True):
    """One envelope, as a tap shows it."""

    time: float
    direction: str  # "in" to the leader, or "out"
    peer: str
    kind: str
    epoch: int | None
    generation: int | None
    counter: int | None
    size: int
    items: tuple[str, ...] = ()
    refused: str | None = None
    payload: Any = None


class TapOutput(BaseMessage, frozen=True, tag="seen"):
    sighting: TapLine


class TapDropped(BaseMessage, frozen=True, tag="dropped"):
    count: int


BusMessage = (
    (Register | Registered | Deliveries | Reports | Ack | Ping | Pong | Goodbye | Refused)
    | (Standby | Inspect | Inspection | HandOff | ResolveParked | AdminRequest | Done)
    | (ReviewCleanup | CleanupReview | ConfirmCleanup | CleanupResult | ResolveDeletion)
    | (Progress | FetchFile | Chunk | AgentPost | AgentMessage)
    | (SubmitPrompt | AnswerApproval | StopRunningTurn | Watch | EventPage)
    | (Invite | Invited | Enrol | Revoke | DeclareGone)
    | (OpenTap | TapOutput | TapDropped)
)
