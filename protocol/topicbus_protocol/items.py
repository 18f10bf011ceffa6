"""The durable items of a workspace's two streams: deliveries (to it) and reports (from it)."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

# Short and plain, because ids travel in buttons' 64 bytes of data and appear in logs.
Id = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{1,40}\Z")]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Line = Annotated[str, Meta(max_length=4096)]
Pid = Annotated[int, Meta(ge=1, lt=2**31)]

MAX_ANSWER_BYTES = 1024 * 1024
MAX_OPTIONS = 50


class BirthIdentity(Struct, frozen=True):
    """Tells one process from every other, past or future."""

    host: Line
    boot: Line
    namespace: Line
    pid: Pid
    started_s: float  # Since boot, so that setting the clock does not change it.


class StreamItem(Struct, frozen=True, tag_field="kind"):
    """Each subclass pins its `tag`, which is on the wire and in stores: a rename must not change it."""


class PromptFile(Struct, frozen=True):
    handle: str  # Means something only to the leader.
    name: str  # As the user's device gave it, so never safe as a path.
    role: str  # "photo", "voice" or "document"
    mime: str


class Prompt(StreamItem, frozen=True, tag="prompt"):
    id: Id
    text: str
    files: tuple[PromptFile, ...] = ()


class ApprovalAnswer(StreamItem, frozen=True, tag="choice"):
    """The user's answer to an `Asked`."""

    request_id: Id
    option_id: str  # Empty if the user wrote an answer.
    text: str = ""


class ReleasePrompts(StreamItem, frozen=True, tag="release"):
    """Give up every prompt that still waits, so that another workspace can run it."""

    move_id: Id


class ReplaceSession(StreamItem, frozen=True, tag="renew"):
    """Stop the running turn, forget the session, and then report `Renewed`."""

    id: Id
    session: str = ""  # One to resume instead.


class TopicChanged(StreamItem, frozen=True, tag="rehome"):
    """The workspace has another topic. Acknowledging this is all that is asked."""

    chat_id: int
    thread_id: int


class StopFollower(StreamItem, frozen=True, tag="dismiss"):
    """Exit cleanly. It names the process, so that it cannot stop a later follower."""

    birth: BirthIdentity


class StopTurn(StreamItem, frozen=True, tag="stop"):
    """It names its prompt, so that a late one cannot hit the next."""

    prompt_id: Id


class SkipPrompt(StreamItem, frozen=True, tag="skip"):
    prompt_id: Id


class MoveAhead(StreamItem, frozen=True, tag="hasten"):
    """Run it before every prompt that has not been hastened."""

    prompt_id: Id


class EditPrompt(StreamItem, frozen=True, tag="amend"):
    prompt_id: Id
    text: str


class ClearQueue(StreamItem, frozen=True, tag="clear"):
    """Drop every prompt that waits."""


class ListOrSetOption(StreamItem, frozen=True, tag="tune"):
    """Say which models, modes or sessions the agent has; or set the model or the mode."""

    what: str
    value: str | None = None


class Configure(StreamItem, frozen=True, tag="configure"):
    """What the leader has on record for the workspace. Each replaces the last."""

    paused: bool = False  # Keep prompts, and start none.
    model: str = ""  # For an agent whose model the user has not chosen.


class GitAction(StreamItem, frozen=True, tag="errand"):
    """Something to do in the workspace's repository: "diff", "undo", "branch" or "unbranch"."""

    what: str
    argument: str = ""
    confirmed: bool = False  # The user has agreed to its `Proposal`.


PromptChange = StopTurn | SkipPrompt | MoveAhead | EditPrompt
QueueChange = PromptChange | ClearQueue
Delivery = (Prompt | QueueChange | ReleasePrompts | ApprovalAnswer | GitAction) | (
    ListOrSetOption | ReplaceSession | Configure | TopicChanged | StopFollower
)


class TurnOutcome(StrEnum):
    ANSWERED = "answered"
    FAILED = "failed"
    STOPPED = "stopped"
    SKIPPED = "skipped"
    INTERRUPTED = "interrupted"
    PARKED = "parked"


class Started(StreamItem, frozen=True, tag="started"):
    prompt_id: Id


class Option(Struct, frozen=True):
    id: str
    name: str
    effect: str = ""  # allow_once, allow_always, reject_once, reject_always, or empty


class ApprovalAsked(StreamItem, frozen=True, tag="asked"):
    request_id: Id
    prompt_id: Id
    title: str
    options: Annotated[tuple[Option, ...], Meta(min_length=1, max_length=MAX_OPTIONS)]
    detail: str = ""
    is_question: bool = False  # Else it asks for permission.
    takes_text: bool = False


class Notice(StreamItem, frozen=True, tag="notice"):
    text: str


class Ended(StreamItem, frozen=True, tag="ended"):
    prompt_id: Id
    outcome: TurnOutcome
    text: str = ""  # The agent's words, as Markdown.
    detail: str = ""  # The follower's words, as plain text: a failure's cause, say.
    seconds: Annotated[float, Meta(ge=0, le=1e9)] = 0.0
    tokens: int = 0
    cost: str = ""
    changes: str = ""  # The files and lines that the turn changed, in words.


class Patch(StreamItem, frozen=True, tag="patch"):
    title: str
    text: str


class GitProposal(StreamItem, frozen=True, tag="proposal"):
    """An errand that needs the user's word. If they give it, it is delivered as confirmed."""

    text: str
    errand: GitAction


class PromptsReleased(StreamItem, frozen=True, tag="released"):
    """Prompts that the follower will never run. With no `move_id` they may have run before."""

    move_id: Id | None
    prompts: tuple[Prompt, ...]
    last: bool = True


class DeliveryUnreadable(StreamItem, frozen=True, tag="declined"):
    """A delivery that the follower could not read, and passed over."""

    seq: Count
    reason: str


class SessionReplaced(StreamItem, frozen=True, tag="renewed"):
    id: Id


class OptionsListed(StreamItem, frozen=True, tag="offered"):
    what: str
    options: Annotated[tuple[Option, ...], Meta(max_length=MAX_OPTIONS)]
    current: str = ""
    was_set: bool = False


class MovedAhead(StreamItem, frozen=True, tag="hastened"):
    prompt_id: Id


class PromptEdited(StreamItem, frozen=True, tag="amended"):
    prompt_id: Id
    text: str


class TooLate(StreamItem, frozen=True, tag="missed"):
    """A wish about this prompt came too late."""

    prompt_id: Id


class QueueCleared(StreamItem, frozen=True, tag="cleared"):
    prompt_ids: tuple[Id, ...]
    total: Count | None = None  # In the last report of one `Clear`.


Report = (
    Started | ApprovalAsked | Notice | Ended | PromptsReleased | DeliveryUnreadable | SessionReplaced
) | (MovedAhead | PromptEdited | TooLate | QueueCleared | OptionsListed | Patch | GitProposal)
