"""The messages that travel in envelopes. Each is lost with its connection; only items are durable."""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from topicbus_protocol.errors import ProtocolError, Reason
from topicbus_protocol.items import Birth, Count, Id, Line, Pid

MAX_BATCH = 256
BATCH_BYTES = 1024 * 1024  # A batch takes no further item past this.
MAX_NAME_CHARS = 100
MAX_FILE_BYTES = 50_000_000
MAX_POST_CHARS = 16_000
MAX_PROMPT_CHARS = 500_000
PROGRESS_CHARS = 2000

Name = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]+\Z", max_length=MAX_NAME_CHARS)]


Key = Annotated[bytes, Meta(min_length=32, max_length=32)]


class Position(Struct, frozen=True):
    """How far a journal has come in both streams."""

    journal_id: Id
    store_id: Line  # The leader's store that it last registered with; empty if none.
    delivery_cursor: Count
    report_acked: Count
    report_head: Count


class Tagged(Struct, frozen=True, tag_field="kind", tag=str.lower):
    pass


class Register(Tagged, frozen=True):
    build: Line
    capabilities: frozenset[str]
    path: Line
    name: Name
    project_root: Line
    birth: Birth
    position: Position
    requires: frozenset[str] = frozenset()
    session: Line = ""
    agent: Line = ""  # What runs the turns, for the topic's greeting.
    caution: Line = ""  # What the user should know before prompting it.


class Registered(Tagged, frozen=True):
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


class Batch(Tagged, frozen=True):
    """Consecutive items. They stay encoded, so that one unreadable item blocks no other."""

    first: Count
    items: Annotated[list[Raw], Meta(min_length=1, max_length=MAX_BATCH)]

    def unseen(self, cursor: int) -> list[tuple[int, Raw]]:
        """The numbered items past `cursor`. A resent one is passed over; a gap is refused."""
        if self.first > cursor + 1:
            raise ProtocolError(Reason.OUT_OF_ORDER, f"item {self.first} does not follow {cursor}")
        return [(seq, item) for seq, item in enumerate(self.items, self.first) if seq > cursor]


class Deliveries(Batch, frozen=True):
    pass


class Reports(Batch, frozen=True):
    pass


class Ack(Tagged, frozen=True):
    cursor: Count


class Ping(Tagged, frozen=True):
    vigilant: bool = False  # Its sender would replace a frozen leader, so it should ping often.


class Pong(Tagged, frozen=True):
    interval_s: float  # When to ping next.


class Goodbye(Tagged, frozen=True):
    on_exit: str = "keep"  # Or "close" or "delete": what should become of the topic.


class Refused(Tagged, frozen=True):
    reason: str
    detail: str


class Step(Struct, frozen=True):
    title: str
    status: str = ""  # pending, in_progress, completed or failed
    detail: str = ""


class Progress(Tagged, frozen=True):
    """The running turn so far. Each replaces the one before."""

    prompt_id: Id
    text: str = ""
    tools: tuple[Step, ...] = ()
    plan: tuple[Step, ...] = ()


class Fetch(Tagged, frozen=True):
    prompt_id: Id
    index: Count


class Chunk(Tagged, frozen=True):
    data: bytes
    last: bool


class Post(Tagged, frozen=True):
    """A notice for a workspace's topic; or, with chunks to follow, a file."""

    id: Id
    workspace: Line
    text: Annotated[str, Meta(max_length=MAX_POST_CHARS)]
    file_name: Line | None = None


class Relay(Tagged, frozen=True):
    """A message from one workspace's agent to another's."""

    id: Id
    workspace: Line
    target: Line
    text: Annotated[str, Meta(max_length=MAX_POST_CHARS)]


class Standby(Tagged, frozen=True):
    pid: Pid


class Inspect(Tagged, frozen=True):
    pass


class Inspection(Tagged, frozen=True):
    standbys: list[int]
    problems: list[str]


class Move(Tagged, frozen=True):
    id: Id
    source: Line
    target: Line


class Unpark(Tagged, frozen=True):
    ids: tuple[Count, ...]
    retry: bool  # Else they are dropped.


class Review(Tagged, frozen=True):
    pass


class Listed(Struct, frozen=True, omit_defaults=True):
    name: str
    slot: str
    reason: str = ""


class Reviewed(Tagged, frozen=True):
    id: str
    candidates: list[Listed]
    kept: list[Listed]


class Confirm(Tagged, frozen=True):
    id: Line


class Cleaned(Tagged, frozen=True):
    deleted: list[Listed]
    blocked: list[Listed]
    unknown: list[Listed]
    failed: bool = False  # Telegram refused one, or its outcome is unknown.


class Settle(Tagged, frozen=True):
    """The operator's word on a deletion whose outcome is unknown."""

    workspace: Line
    gone: bool


class Order(Tagged, frozen=True):
    """One command about a project or a workspace."""

    id: Id
    subject: Line  # "project" or "workspace"
    verb: Line
    target: Line  # What it is called; or, to create it, its directory.
    fields: dict[Line, Line] = {}


class Submit(Tagged, frozen=True):
    """A prompt from a terminal or a program. `id` becomes its turn's."""

    id: Id
    workspace: Line
    text: Annotated[str, Meta(max_length=MAX_PROMPT_CHARS)]


class Decide(Tagged, frozen=True):
    """An answer to an open request: the place of one of its options, or words."""

    request_id: Line
    answer: Count | Annotated[str, Meta(max_length=MAX_PROMPT_CHARS)]


class Halt(Tagged, frozen=True):
    workspace: Line


class Watch(Tagged, frozen=True):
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
    tools: tuple[Step, ...] = ()


class News(Tagged, frozen=True):
    events: list[Event]
    cursor: Count
    workspace_id: str = ""  # To ask by from now on, since a name or a slot can come to mean another.


class Invite(Tagged, frozen=True):
    public_key: Key
    machine: Line = ""  # Else the machine proposes its name.


class Invited(Tagged, frozen=True):
    leader_key: Key
    listen: str


class Enrol(Tagged, frozen=True):
    """The one thing that an invitation's key may say."""

    public_key: Key
    machine: Line


class Revoke(Tagged, frozen=True):
    machine: Line


class Forsake(Tagged, frozen=True):
    """The operator's word that a follower which cannot be proved dead is gone."""

    name: Line  # Of a machine, or of one workspace.


class Done(Tagged, frozen=True):
    text: str


class Tap(Tagged, frozen=True):
    workspaces: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    payloads: bool = False


class Sighting(Struct, frozen=True, omit_defaults=True):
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


class Seen(Tagged, frozen=True):
    sighting: Sighting


class Dropped(Tagged, frozen=True):
    count: int


Message = (
    (Register | Registered | Deliveries | Reports | Ack | Ping | Pong | Goodbye | Refused)
    | (Standby | Inspect | Inspection | Move | Unpark | Order | Done)
    | (Review | Reviewed | Confirm | Cleaned | Settle)
    | (Progress | Fetch | Chunk | Post | Relay)
    | (Submit | Decide | Halt | Watch | News)
    | (Invite | Invited | Enrol | Revoke | Forsake)
    | (Tap | Seen | Dropped)
)
