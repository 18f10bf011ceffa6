"""The messages that travel in envelopes. Each is lost with its connection; only items are durable.

A *client* here is any peer that is not serving a workspace: the command line, the Python API or a tool.
"""

from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field

from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.items import BirthIdentity, Count, Id, Line, Pid

MAX_BATCH = 256  # Items.
BATCH_BYTES = 1024 * 1024  # A batch takes no further item past this.
MAX_NAME_CHARS = 100
MAX_FILE_BYTES = 50_000_000
MAX_POST_CHARS = 16_000
MAX_PROMPT_CHARS = 500_000
MAX_REPOSITORIES = 2000
PROGRESS_CHARS = 2000  # A `Progress` carries this much of the end of the text.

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
    """A message on the bus. Each subclass pins its `tag`, so that a rename changes nothing on the wire."""


class Register(BaseMessage, frozen=True, tag="register"):
    """A follower asks to serve a workspace, and says how far its journal has come."""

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
    caution: Line = ""  # A warning about the agent, also for the greeting.
    follow_command: Line = ""  # What the user can run on its machine to start it again.
    is_supervised: bool = False  # A supervisor started it.
    is_assigned: bool = False  # That was for an `Assignment`, and it ends with that.
    asleep: bool = False  # With `session`, the latest `AgentState`.
    desk_command: Line = ""  # For /desk, without the workspace. Empty if the agent has no terminal program.


class Registered(BaseMessage, frozen=True, tag="registered"):
    """The leader admits a follower, and says where both streams resume."""

    build: str
    capabilities: frozenset[str]
    epoch: int
    generation: int
    store_id: str
    report_cursor: int
    void_through: int  # Prompts admitted at or below this delivery must not run.
    delivery_head: int  # The follower admits deliveries up to this one before it starts a turn.
    slot: str
    chat_id: int | None
    thread_id: int | None
    overrides: dict[str, str] = {}  # The leader's flags and variables, for a successor to be started with.
    has_budget: bool = False  # After any turn, the follower starts no prompt until the leader has replied.
    addresses: tuple[str, ...] = ()  # For a joined machine: those of all hosts, if several can lead.


class Batch(BaseMessage, frozen=True):
    """Consecutive items of a stream. They stay encoded, so that an unreadable one blocks no other."""

    first: Count
    items: Annotated[list[Raw], Meta(min_length=1, max_length=MAX_BATCH)]

    def unseen(self, cursor: int) -> list[tuple[int, Raw]]:
        """Numbers the items, and returns those past `cursor`. Raises if there is a gap before them."""
        if self.first > cursor + 1:
            raise ProtocolError(RefusalReason.OUT_OF_ORDER, f"item {self.first} does not follow {cursor}")
        return [(seq, item) for seq, item in enumerate(self.items, self.first) if seq > cursor]


class Deliveries(Batch, frozen=True, tag="deliveries"):
    """The leader sends a follower the next items of its delivery stream."""


class Reports(Batch, frozen=True, tag="reports"):
    """A follower sends the leader the next items of its report stream."""


class Ack(BaseMessage, frozen=True, omit_defaults=True, tag="ack"):
    """A receiver says how much it has: a stream's items, a file's bytes or a tap's lines."""

    cursor: Count
    delivery_head: Count = 0  # For reports: the deliveries that they caused are at or below this one.


class Ping(BaseMessage, frozen=True, tag="ping"):
    """Any peer says that it is alive, and asks the leader for a `Pong`."""

    vigilant: bool = False  # The sender would replace a frozen leader, so it is told to ping often.


class Pong(BaseMessage, frozen=True, tag="pong"):
    """The leader says that it is alive, and when to ping next."""

    interval_s: float


class Goodbye(BaseMessage, frozen=True, tag="goodbye"):
    """A follower says that it is exiting cleanly. The leader answers with its own."""

    on_exit: str = "keep"  # Or "close" or "delete": what should become of the topic.


class AskToSleep(BaseMessage, frozen=True, tag="sleep"):
    """An assigned follower with nothing to do asks to exit. The leader agrees with a `Goodbye`.

    It does not answer if it has a delivery past `delivery_cursor`, since that is then on its way.
    """

    delivery_cursor: Count


class Refused(BaseMessage, frozen=True, tag="refused"):
    """The leader says why it did not accept a message. `reason` is a `RefusalReason`."""

    reason: str
    detail: str


class ProgressStep(Struct, frozen=True):
    """One tool call, or one entry of the agent's plan."""

    title: str
    status: str = ""  # pending, in_progress, completed or failed
    detail: str = ""


class Progress(BaseMessage, frozen=True, tag="progress"):
    """A follower shows its running turn so far. Each replaces the one before."""

    prompt_id: Id
    text: str = ""
    tools: tuple[ProgressStep, ...] = ()
    plan: tuple[ProgressStep, ...] = ()


class FetchFile(BaseMessage, frozen=True, tag="fetch"):
    """A follower asks for one of a prompt's files, which comes as `Chunk`s."""

    prompt_id: Id
    index: Count


class Chunk(BaseMessage, frozen=True, tag="chunk"):
    """Either side sends the next part of a file, and waits for an `Ack`."""

    data: bytes
    last: bool


class AgentPost(BaseMessage, frozen=True, tag="post"):
    """A client asks to show text in a workspace's topic. With `file_name`, a file's `Chunk`s follow."""

    id: Id
    workspace: Line
    text: Annotated[str, Meta(max_length=MAX_POST_CHARS)]
    file_name: Line | None = None


class AgentMessage(BaseMessage, frozen=True, tag="relay"):
    """A client asks to pass a message from one workspace's agent to another's."""

    id: Id
    workspace: Line
    target: Line
    text: Annotated[str, Meta(max_length=MAX_POST_CHARS)]


class ProposeSchedule(BaseMessage, frozen=True, tag="propose_schedule"):
    """An agent asks the user to confirm a schedule for its own workspace. `when` is as in /schedule."""

    id: Id
    workspace: Line
    text: Annotated[str, Meta(max_length=MAX_POST_CHARS)]
    when: Line


class AddSchedule(BaseMessage, frozen=True, tag="schedule"):
    """A client asks to queue a prompt later, once or repeatedly."""

    id: Id
    workspace: Line
    text: Annotated[str, Meta(max_length=MAX_PROMPT_CHARS)]
    when: Line
    is_cron: bool = False  # `when` must be a cron expression.
    zone: Line = ""  # If empty, the user's chosen zone, or else the leader's.


class RemoveSchedule(BaseMessage, frozen=True, tag="unschedule"):
    """A client asks to remove a schedule."""

    id: Id
    schedule_id: Line


class Supervise(BaseMessage, frozen=True, tag="supervise"):
    """A machine's supervisor asks for its `Assignments`, now and whenever they change."""

    build: Line
    pid: Pid
    up_command: Line = "topicbus up"  # What the user can run on its machine to start it again.


class Assignment(Struct, frozen=True):
    """A workspace that a supervisor keeps."""

    path: Line
    name: Name
    agent: Line  # If empty, the machine's own options for that directory say what runs.
    state: str  # An `AssignmentState`. Only "awake" calls for a follower.


class AssignmentState(StrEnum):
    AWAKE = "awake"
    ASLEEP = "asleep"
    FOLLOWED = "followed"  # By a follower that was not started for this assignment.


class Assignments(BaseMessage, frozen=True, tag="assignments"):
    """The leader lists every workspace that this supervisor keeps. Each list replaces the last."""

    assigned: tuple[Assignment, ...]
    addresses: tuple[str, ...] = ()  # As in `Registered`. Only a connection's first list has them.


class StartFailed(BaseMessage, frozen=True, tag="failed"):
    """A supervisor says that an assignment's follower has ended with an error, or may not be started."""

    path: Line
    name: Name
    cause: Line


class ListRepositories(BaseMessage, frozen=True, tag="scan"):
    """The leader asks a supervisor for an `Inventory`."""

    id: Id


class ListedRepository(Struct, frozen=True):
    path: Line
    used_at: float  # As a Unix time.


class Inventory(BaseMessage, frozen=True, tag="inventory"):
    """A supervisor lists what the chat may open on its machine, the latest used first."""

    id: Id
    roots: tuple[Line, ...]
    agents: tuple[Line, ...]
    repositories: Annotated[tuple[ListedRepository, ...], Meta(max_length=MAX_REPOSITORIES)]
    is_partial: bool = False  # The search stopped at a limit.


class Locate(BaseMessage, frozen=True, tag="locate"):
    """The leader asks a supervisor whether the chat may open this directory, as the user wrote it."""

    id: Id
    directory: Line


class Located(BaseMessage, frozen=True, tag="located"):
    """A supervisor answers a `Locate` with the directory's real path, or else with a refusal."""

    id: Id
    refusal: Line = ""
    path: Line = ""
    agents: tuple[Line, ...] = ()
    default_agent: Line | None = None  # What `[[projects]]` chooses. Empty for a runner that has no name.


class OpenWorkspace(BaseMessage, frozen=True, tag="open"):
    """A client asks for a directory to be served by its machine's supervisor, from now on."""

    id: Id
    directory: Line
    agent: Line = ""
    name: Line = ""
    machine: Line = ""  # If empty, the client's own.


class DeskVisit(BaseMessage, frozen=True, tag="desk"):
    """`topicbus desk` says that it has a workspace's session, or that its visit is over."""

    id: Id
    workspace: Id
    is_over: bool = False


class Standby(BaseMessage, frozen=True, tag="standby"):
    """A standby says that it is waiting to become the leader."""

    pid: Pid


class Inspect(BaseMessage, frozen=True, tag="inspect"):
    """A client asks the leader for an `Inspection`."""


class Inspection(BaseMessage, frozen=True, tag="inspection"):
    """The leader lists its standbys' pids and its current problems."""

    standbys: list[int]
    problems: list[str]


class HandOff(BaseMessage, frozen=True, tag="move"):
    """A client asks to pass the waiting prompts of workspace `source` to workspace `target`."""

    id: Id
    source: Line
    target: Line


class ResolveParked(BaseMessage, frozen=True, tag="unpark"):
    """A client asks to retry or drop these parked items."""

    ids: tuple[Count, ...]
    retry: bool  # If false, they are dropped.


class ReviewCleanup(BaseMessage, frozen=True, tag="review"):
    """A client asks which topics a cleanup would delete."""


class CleanupEntry(Struct, frozen=True, omit_defaults=True):
    """One topic in a cleanup's review or result."""

    name: str
    slot: str
    reason: str = ""


class CleanupReview(BaseMessage, frozen=True, tag="reviewed"):
    """The leader says which topics a cleanup would delete, and which it would keep."""

    id: str
    candidates: list[CleanupEntry]
    kept: list[CleanupEntry]


class ConfirmCleanup(BaseMessage, frozen=True, tag="confirm"):
    """A client asks to delete the candidates of the `CleanupReview` with this id."""

    id: Line


class CleanupResult(BaseMessage, frozen=True, tag="cleaned"):
    """The leader says what became of each topic in a confirmed cleanup."""

    deleted: list[CleanupEntry]
    blocked: list[CleanupEntry]
    unknown: list[CleanupEntry]
    failed: bool = False  # Telegram refused one, or its outcome is unknown.


class ResolveDeletion(BaseMessage, frozen=True, tag="settle"):
    """A client says whether a topic is gone, after a deletion whose outcome is unknown."""

    workspace: Line
    gone: bool


class AdminRequest(BaseMessage, frozen=True, tag="order"):
    """A client asks to create or change a project or a workspace."""

    id: Id
    subject: Line  # "project" or "workspace"
    verb: Line
    target: Line  # The subject's name or, to create one, its directory.
    fields: dict[Line, Line] = {}


class SubmitPrompt(BaseMessage, frozen=True, tag="submit"):
    """A client asks to queue a prompt in a workspace. `id` becomes the turn's id."""

    id: Id
    workspace: Line
    text: Annotated[str, Meta(max_length=MAX_PROMPT_CHARS)]


class Steer(BaseMessage, frozen=True, tag="steer"):
    """A client asks to hand `text` to the running turn. With no text, `id` names a prompt that waits."""

    id: Id
    workspace: Line = ""
    text: Annotated[str, Meta(max_length=MAX_PROMPT_CHARS)] = ""


class AnswerApproval(BaseMessage, frozen=True, tag="decide"):
    """A client answers an open approval, with an option's index or with text."""

    request_id: Line
    answer: Count | Annotated[str, Meta(max_length=MAX_PROMPT_CHARS)]


class StopRunningTurn(BaseMessage, frozen=True, tag="halt"):
    """A client asks to stop whichever turn is running in a workspace."""

    workspace: Line


class Watch(BaseMessage, frozen=True, tag="watch"):
    """A client asks for the next `EventPage`. Without `after`, it begins with the open turns."""

    workspace: Line = ""
    turn_id: Line = ""
    after: Count | None = None
    terminal: Count = 0  # A terminal's random number. With it, the pages of a workspace have notices too.
    after_notice: Count | None = None


class Event(Struct, frozen=True, omit_defaults=True):
    """Something that happened in a workspace."""

    type: str
    workspace: str
    turn_id: str = ""
    text: str = ""  # A prompt, an answer or the end of one so far, an approval's title or result.
    detail: str = ""
    state: str = ""  # How a turn ended.
    successor: str = ""  # The turn that carries the prompt on, after a handoff or if it steered that turn.
    request_id: str = ""
    options: tuple[str, ...] = ()
    takes_text: bool = False
    tools: tuple[ProgressStep, ...] = ()
    reason: str = ""  # Why the agent asks for an approval.
    said: str = ""  # The end of what the agent said just before it asked.


class NoticeButton(Struct, frozen=True, omit_defaults=True):
    label: str
    data: str  # A `TerminalInput` with this presses it.
    beside: bool = False  # It goes in the same row as the button before it.


class TerminalNotice(Struct, frozen=True, omit_defaults=True):
    """A message of the chat that no event stands for, or the reply to a `TerminalInput`."""

    text: str = ""
    buttons: tuple[NoticeButton, ...] = ()
    ref: str = ""
    verdict: str | None = None  # If set, this changes the earlier notice that has the same `ref`.
    reply_hint: str = ""  # If set, it asks for a reply in words.
    file_name: str = ""  # As the agent gave it, so it is no safe path.
    file_size: Count = 0
    file_id: Count = 0  # In the leader's store. 0 if the file is no longer kept.


class EventPage(BaseMessage, frozen=True, tag="news"):
    """The leader answers a `Watch`, once there are events. `cursor` is the next watch's `after`."""

    events: list[Event]
    cursor: Count
    workspace_id: str = ""  # Use it in later watches, since a name or a slot can be reused.
    notices: list[TerminalNotice] = []  # They came after the events.
    notice_cursor: Count | None = None  # The next `after_notice`. An older leader sends none.


class TerminalInput(BaseMessage, frozen=True, tag="input"):
    """A terminal asks the chat's handlers to take a slash command, a button's press or a notice's reply."""

    id: Id
    workspace: Line
    terminal: Count
    text: Annotated[str, Meta(max_length=MAX_PROMPT_CHARS)] = ""
    button: Line = ""
    reply_to: Line = ""  # The `ref` of a notice that asked for words.


class InputResult(BaseMessage, frozen=True, omit_defaults=True, tag="taken"):
    """The leader says what became of a `TerminalInput`. The handler's replies come as notices."""

    prompt: str = ""  # If set, the text was no command and nothing was done. The agent should get this.
    text: str = ""  # What a button's press did.
    turn_id: str = ""  # The prompt that it queued.
    notice_cursor: Count = 0  # Its replies are at or below this.
    is_pending: bool = False  # Its result comes later, as a notice.
    is_refused: bool = False  # A reply says why.


class Invite(BaseMessage, frozen=True, tag="invite"):
    """A client asks the leader to accept this one-time key from a new machine."""

    public_key: Key
    machine: Line = ""  # If empty, the machine proposes its own name.


class Invited(BaseMessage, frozen=True, tag="invited"):
    """The leader answers an `Invite` with its public key and the address that it listens on."""

    leader_key: Key
    listen: str
    addresses: tuple[str, ...] = ()  # As in `Registered`, with the leader's first.


class Enrol(BaseMessage, frozen=True, tag="enrol"):
    """A new machine, connected with an invitation's key, asks the leader to accept its own key instead."""

    public_key: Key
    machine: Line


class Revoke(BaseMessage, frozen=True, tag="revoke"):
    """A client asks the leader to stop accepting a machine's key."""

    machine: Line


class DeclareGone(BaseMessage, frozen=True, tag="forsake"):
    """A client says, for the operator, that a follower which cannot be proved dead is gone."""

    name: Line  # Of a machine, or of one workspace.


class Done(BaseMessage, frozen=True, tag="done"):
    """The leader says that a request succeeded, with text for the user."""

    text: str


class OpenTap(BaseMessage, frozen=True, tag="tap"):
    """A client asks to be shown the leader's traffic, or that of some workspaces, kinds or prompts."""

    workspaces: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    payloads: bool = False
    prompts: tuple[str, ...] = ()


class TapLine(Struct, frozen=True, omit_defaults=True):
    """One envelope, or something else that the leader did, as a tap shows it."""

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
    prompts: tuple[str, ...] = ()  # The ids of those that it is about.
    outcome: str | None = None
    detail: str | None = None


class TapOutput(BaseMessage, frozen=True, tag="seen"):
    """The leader shows a tap one envelope."""

    line: TapLine = field(name="sighting")


class TapDropped(BaseMessage, frozen=True, tag="dropped"):
    """The leader tells a tap how many envelopes it missed by reading too slowly."""

    count: int


BusMessage = (
    (Register | Registered | Deliveries | Reports | Ack | Ping | Pong | Goodbye | AskToSleep | Refused)
    | (Standby | Inspect | Inspection | HandOff | ResolveParked | AdminRequest | Done)
    | (ReviewCleanup | CleanupReview | ConfirmCleanup | CleanupResult | ResolveDeletion)
    | (Progress | FetchFile | Chunk | AgentPost | AgentMessage | DeskVisit)
    | (SubmitPrompt | Steer | AnswerApproval | StopRunningTurn | Watch | EventPage)
    | (TerminalInput | InputResult)
    | (ProposeSchedule | AddSchedule | RemoveSchedule)
    | (Invite | Invited | Enrol | Revoke | DeclareGone)
    | (Supervise | Assignments | StartFailed | ListRepositories | Inventory | Locate | Located)
    | (OpenWorkspace | OpenTap | TapOutput | TapDropped)
)
