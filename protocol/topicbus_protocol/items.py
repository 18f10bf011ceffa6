"""The durable items of a workspace's two streams: deliveries (leader → follower) and reports (back)."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct, field

# Short and plain, because ids travel in buttons' 64 bytes of data and appear in logs.
ID_PATTERN = r"\A[A-Za-z0-9_-]{1,40}\Z"
Id = Annotated[str, Meta(pattern=ID_PATTERN)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
MAX_LINE_CHARS = 4096
Line = Annotated[str, Meta(max_length=MAX_LINE_CHARS)]
Pid = Annotated[int, Meta(ge=1, lt=2**31)]

MAX_ANSWER_BYTES = 1024 * 1024
MAX_OPTIONS = 50
MAX_COMMANDS = 200
MAX_CARD_BUTTONS = 8
MAX_APPROVAL_CHARS = 500_000  # An approval's title, reason, detail and options' names together.
MAX_SAID_CHARS = 600

INTERIM_REF = "interim"  # The `ref` that an interim `Notice` has in a terminal.
CHECKPOINT_PREFIX = (
    "#"  # With an `Ended.checkpoint` after it, the argument of a diff or an undo of that turn.
)
SELF_STARTED_PREFIX = "self-started-"  # Begins the id of a turn that the agent started with no prompt.
SELF_STARTED_TEXT = "(work that the agent started by itself)"  # Stands for that turn's prompt.


def is_self_started(prompt_id: str) -> bool:
    return prompt_id.startswith(SELF_STARTED_PREFIX)


def unasked_remark(count: int) -> str:
    """Words `Ended.allowed_unasked`. It is empty for 0."""
    return f"Allowed {count:,} request{'s' * (count > 1)} without asking." if count else ""


class BirthIdentity(Struct, frozen=True):
    """Tells one process from every other, past or future."""

    host: Line
    boot: Line
    namespace: Line
    pid: Pid
    started_s: float  # On Linux since boot, so that setting the clock does not change it.


class StreamItem(Struct, frozen=True, tag_field="kind"):
    """A delivery or a report. Each subclass pins its `tag`, so that a rename changes no stored bytes."""


class PromptFile(Struct, frozen=True):
    """A file that came with a prompt. The follower gets its bytes with `FetchFile`."""

    handle: str  # Means something only to the leader.
    name: str  # As the user's device gave it, so never safe as a path.
    role: str  # "photo", "voice" or "document"
    mime: str


class Prompt(StreamItem, frozen=True, tag="prompt"):
    """The leader asks the follower to queue this prompt for the agent."""

    id: Id
    text: str
    files: tuple[PromptFile, ...] = ()


class ApprovalAnswer(StreamItem, frozen=True, tag="choice"):
    """The leader passes on the user's answer to an `ApprovalAsked`."""

    request_id: Id
    option_id: str  # Empty if the user wrote an answer.
    text: str = ""


class ReleasePrompts(StreamItem, frozen=True, tag="release"):
    """The leader asks the follower to give back every waiting prompt, for a handoff."""

    move_id: Id


class ReplaceSession(StreamItem, frozen=True, tag="renew"):
    """The leader asks the follower to stop its turn, drop its session and report `SessionReplaced`."""

    id: Id
    session: str = ""  # A session to resume. If empty, the agent starts a new one.


class TopicChanged(StreamItem, frozen=True, tag="rehome"):
    """The leader says that the workspace has another topic. The follower only acknowledges it."""

    chat_id: int
    thread_id: int


class StopFollower(StreamItem, frozen=True, tag="dismiss"):
    """The leader asks this follower process to exit. `birth` keeps it from stopping a later one."""

    birth: BirthIdentity


class StopTurn(StreamItem, frozen=True, tag="stop"):
    """The leader asks the follower to stop this prompt's turn, or to skip the prompt if it still waits."""

    prompt_id: Id


class StopCommand(StreamItem, frozen=True, tag="stop_command"):
    """The leader asks the follower to end the shell command that it has reported as running."""

    prompt_id: str = ""  # The turn to stop in its place, if the command has ended or gives way to that turn.


class SkipPrompt(StreamItem, frozen=True, tag="skip"):
    """The leader asks the follower to end this waiting prompt without running it."""

    prompt_id: Id


class MoveAhead(StreamItem, frozen=True, omit_defaults=True, tag="hasten"):
    """The leader asks the follower to run this waiting prompt before all that were not moved ahead."""

    prompt_id: Id
    to_front: bool = False  # Before all others.


class SteerTurn(StreamItem, frozen=True, tag="join"):
    """The leader asks the follower to hand this waiting prompt to the turn `turn_id`, or else run it next."""

    prompt_id: Id
    turn_id: Id


class EditPrompt(StreamItem, frozen=True, tag="amend"):
    """The leader asks the follower to replace this waiting prompt's text."""

    prompt_id: Id
    text: str


class ClearQueue(StreamItem, frozen=True, tag="clear"):
    """The leader asks the follower to skip every waiting prompt."""


class ListOrSetOption(StreamItem, frozen=True, tag="tune"):
    """The leader asks for the agent's models, modes or sessions; with `value`, it sets one first."""

    what: str  # "model", "mode" or "session"
    value: str | None = None


class Configure(StreamItem, frozen=True, tag="configure"):
    """The leader gives the follower the workspace's stored settings. Each replaces the last."""

    paused: bool = False  # Keep prompts, and start none.
    model: str = ""  # For an agent whose model the user has not chosen.
    archived: bool = False  # Put the agent to sleep at once. It comes only with `paused`.


class GitAction(StreamItem, frozen=True, tag="errand"):
    """The leader asks the follower to do something in its repository, with no agent."""

    what: str  # Such as "diff", "undo" or "ship".
    argument: str = ""
    confirmed: bool = False  # The user has agreed to its `GitProposal`.
    sent_at: float = 0.0  # For "run": when the user sent it, as a Unix time.


# A merge has changed the workspace's files, so its check is due if it has one. This gets no reply.
CHECK_AFTER_MERGE = GitAction("check", "merged", confirmed=True)


class WatchDesk(StreamItem, frozen=True, tag="watch_desk"):
    """The leader asks the follower to report `DeskLeft` once this visit to the desk is over."""

    visit_id: Id
    take_back: bool = False  # End its terminal program now.


class AskFacts(StreamItem, frozen=True, tag="ask_facts"):
    """The leader asks the follower to report `WorkspaceFacts` at once, whatever else it is doing."""


PromptChange = StopTurn | SkipPrompt | MoveAhead | EditPrompt | SteerTurn
QueueChange = PromptChange | ClearQueue
Delivery = (Prompt | QueueChange | ReleasePrompts | ApprovalAnswer | GitAction | AskFacts) | (
    ListOrSetOption | ReplaceSession | Configure | TopicChanged | StopFollower | StopCommand | WatchDesk
)


class TurnOutcome(StrEnum):
    """How a turn ended."""

    ANSWERED = "answered"
    FAILED = "failed"
    STOPPED = "stopped"
    SKIPPED = "skipped"
    INTERRUPTED = "interrupted"
    PARKED = "parked"


class Started(StreamItem, frozen=True, tag="started"):
    """The follower says that this prompt's turn has begun. A self-started turn's id is new to the leader."""

    prompt_id: Id
    joins: str = ""  # The running turn that took this prompt as a steering message.


class Option(Struct, frozen=True):
    """One thing that the user can choose: an answer to an approval, or a model, mode or session."""

    id: str
    name: str
    effect: str = ""  # allow_once, allow_always, reject_once, reject_always, or empty


class ApprovalAsked(StreamItem, frozen=True, tag="asked"):
    """The follower says that its turn waits for the user's permission or answer."""

    request_id: Id
    prompt_id: Id
    title: str
    options: Annotated[tuple[Option, ...], Meta(min_length=1, max_length=MAX_OPTIONS)]
    detail: str = ""
    is_question: bool = False  # If false, the agent asks for permission.
    takes_text: bool = False  # The user may write an answer instead of choosing an option.
    is_plan: bool = False  # The detail is Markdown.
    reason: str = ""  # Why the agent wants this.
    said: str = ""  # The end of what the agent said just before, as Markdown.


class AllowedUnasked(StreamItem, frozen=True, tag="allowed"):
    """The follower says that it has allowed this request without the user. It may be an open one."""

    asked: ApprovalAsked


class GitOffer(Struct, frozen=True):
    """A button that delivers a `GitAction`."""

    label: Line
    action: GitAction = field(name="errand")


class Notice(StreamItem, frozen=True, tag="notice"):
    """The follower asks the leader to show this plain text in its topic."""

    text: str
    offer: GitOffer | None = None  # A leader without `UNDO_TURNS` shows no button.
    ends_assignment: bool = False  # The workspace's directory has been removed, so nothing can serve it.
    is_interim: bool = False  # It says that a command runs, whose result is still to come.


class BlockerKind(StrEnum):
    USAGE_LIMIT = "usage_limit"
    BILLING = "billing"
    CREDENTIALS = "credentials"


class Blocker(Struct, frozen=True):
    """A cause of a turn's failure that would fail the next prompt too."""

    kind: str  # A `BlockerKind`. A leader takes any other for an ordinary failure.
    resets_at: float = 0.0  # As a Unix time. 0 if the agent does not say.
    did_work: bool = False  # The turn had said or done something before it failed.


class Spent(Struct, frozen=True):
    """Who ran a turn, and what that turn alone cost. The leader ignores a number that cannot be true."""

    agent: str
    amount: float | None = None  # None if the agent gave no cost.
    currency: str = ""


class Ended(StreamItem, frozen=True, tag="ended"):
    """The follower says how this prompt's turn ended, and gives the agent's answer."""

    prompt_id: Id
    outcome: TurnOutcome
    text: str = ""  # The agent's words, as Markdown.
    detail: str = ""  # The follower's words, as plain text: a failure's cause, say.
    seconds: Annotated[float, Meta(ge=0, le=1e9)] = 0.0
    tokens: int = 0
    cost: str = ""  # The session's running total, in words. It is read only if there is no `spent`.
    changes: str = ""  # The files and lines that the turn changed, in words.
    allowed_unasked: Count = 0  # Requests. For an older leader, `detail` also ends with `unasked_remark`.
    narration_chars: Count = 0  # How much of `text` came before the last tool call, if more came after it.
    context_percent: Count = 0  # How full the agent's context is. 0 if it does not say.
    blocker: Blocker | None = None
    checkpoint: Count = 0  # The key of the turn's checkpoint, if that holds a change.
    check_follows: bool = False  # A `CheckEnded` will come, unless another turn starts first.
    spent: Spent | None = None


class Patch(StreamItem, frozen=True, tag="patch"):
    """The follower answers a `GitAction` with a unified diff."""

    title: str
    text: str


class GitProposal(StreamItem, frozen=True, tag="proposal"):
    """The follower asks the user to confirm a `GitAction`, which is then delivered as `confirmed`."""

    text: str
    action: GitAction = field(name="errand")


class CardButton(Struct, frozen=True):
    """A button of a `Card`. One with neither an action nor a prompt cancels."""

    label: Line
    action: GitAction | None = field(name="errand", default=None)  # Delivered as it is.
    prompt: str = ""  # Queued for the agent.
    keeps_open: bool = False  # The card's buttons stay after a tap.


class Card(StreamItem, frozen=True, tag="card"):
    """The follower asks the leader to show a result, with the buttons for what may follow it."""

    text: str
    code: str = ""  # Shown under the text, as it is, in a fixed-width font.
    link: Line = ""  # A web address, shown last.
    buttons: Annotated[tuple[CardButton, ...], Meta(max_length=MAX_CARD_BUTTONS)] = ()
    on_reply: GitAction | None = None  # Delivered with a newline and the reply after its argument.
    subject: Line = ""  # This card takes the buttons from the earlier ones that have its subject.
    file_name: Line = ""
    file_text: str = ""  # Sent as a file, after the card.
    is_quiet: bool = False  # It makes no sound on a phone, unless it has buttons.


class CheckState(StrEnum):
    CURRENT = "current"  # This is a new verdict.
    OUTDATED = "outdated"  # Files have changed since this verdict. A check may still follow.
    ABANDONED = "abandoned"  # The check that was to follow has ended with no verdict.


class CheckEnded(StreamItem, frozen=True, tag="checked"):
    """The follower gives the verdict of its workspace's check. Each replaces the last."""

    passed: bool
    summary: Line  # Such as "passed in 12 s".
    state: str = CheckState.CURRENT.value  # A `CheckState`. A leader ignores any other.


class WorktreeMade(StreamItem, frozen=True, tag="branched"):
    """The follower asks for the worktree that it made for a `GitAction` to be assigned to its supervisor."""

    path: Line
    name: Line
    is_followed: bool = False  # It has started a follower itself, and tells the user so.


class RaceWorktree(Struct, frozen=True):
    """One agent's place in a race. With a `failure`, nothing is to be assigned."""

    agent: Line
    path: Line = ""  # These three are as in `WorktreeMade`.
    name: Line = ""
    is_followed: bool = False
    failure: str = ""


class RaceBegun(StreamItem, frozen=True, tag="race_begun"):
    """The follower lists the worktrees that it has made for a race, or says why it made none."""

    race_id: Id
    worktrees: tuple[RaceWorktree, ...] = ()
    failure: str = ""
    remarks: str = ""  # Names what the worktrees lack.


class RaceChanges(Struct, frozen=True):
    """How an entrant's files differ from those that its race began with."""

    version: Line  # Equal versions are equal changes.
    files: Count = 0
    added: Count = 0
    removed: Count = 0
    is_kept: bool = False  # A keep of this entrant has changed files, and has not been taken back.


class RaceStepEnded(StreamItem, frozen=True, tag="race_step"):
    """The follower says how an errand of a race ended, other than the one that begins it."""

    race_id: Id
    step: Line
    agent: Line = ""
    failed: bool = False
    text: str = ""  # For the user: the cause of a failure, or what was done.
    changes: RaceChanges | None = None  # Set whenever the step measured them, even if it then failed.
    checkpoint: Count = 0  # The checkpoint that a keep made, named as in `Ended`.


class PromptsReleased(StreamItem, frozen=True, tag="released"):
    """The follower gives back prompts that it will never run."""

    move_id: Id | None  # The handoff's id. None if the prompts may have run before a restore.
    prompts: tuple[Prompt, ...]
    last: bool = True  # If false, more reports of this release follow.


class DeliveryUnreadable(StreamItem, frozen=True, tag="declined"):
    """The follower says that it could not decode delivery number `seq`, and skipped it."""

    seq: Count
    reason: str


class SessionReplaced(StreamItem, frozen=True, tag="renewed"):
    """The follower says that it has carried out the `ReplaceSession` with this id."""

    id: Id


class OptionsListed(StreamItem, frozen=True, tag="offered"):
    """The follower answers a `ListOrSetOption` with the agent's options and the current one."""

    what: str
    options: Annotated[tuple[Option, ...], Meta(max_length=MAX_OPTIONS)]
    current: str = ""
    was_set: bool = False


class CommandRunning(StreamItem, frozen=True, tag="command_running"):
    """The follower says which of its machine's shell commands runs, such as a worktree's setup."""

    what: Line = ""  # In words, and never the command itself. Empty once it has ended.


class CommandsListed(StreamItem, frozen=True, tag="commands"):
    """The follower lists its agent's own slash commands. An `id` is a name, and a `name` a summary."""

    commands: Annotated[tuple[Option, ...], Meta(max_length=MAX_COMMANDS)]


class AgentState(StreamItem, frozen=True, tag="agent_state"):
    """The follower says whether its agent is asleep, and in which session. Each replaces the last."""

    asleep: bool = False
    session: Line = ""  # Empty if it has none.


class GitFacts(Struct, frozen=True):
    """Where a workspace's checkout stands."""

    branch: Line = ""  # Empty if HEAD is detached.
    commit: Line = ""  # Abbreviated. Empty before the first commit.
    compared_to: Line = ""  # The branch that `ahead` and `behind` count from, if there is one.
    ahead: Count = 0
    behind: Count = 0
    uncommitted: Count = 0
    conflicts: Count = 0  # How many of those are unmerged.
    files: Line = ""  # The first of them, in words.
    failure: Line = ""  # Why git could not say. The other fields are then empty.


class SettingsInForce(Struct, frozen=True):
    """A running agent's settings, by the names that it shows. One that is not known for sure is empty."""

    model: Line = ""
    effort: Line = ""
    mode: Line = ""


class WorkspaceFacts(StreamItem, frozen=True, tag="facts"):
    """The follower answers `AskFacts`. Unasked, it gives the settings of an agent that it is ending."""

    at: float  # As a Unix time.
    asked_through: Count = 0  # The last delivery that it had when it began to look. 0 if it was not asked.
    git: GitFacts | None = None  # None outside a repository, or if it was not asked.
    settings: SettingsInForce | None = None  # None if no agent runs.
    context_percent: Count = 0  # As in `Ended`, of the running turn.
    sandboxed: bool = False
    auto_allows: bool = False


class BranchMerged(StreamItem, frozen=True, tag="merged"):
    """The follower says that it has merged its branch, so that the workspaces of `checkout` are told."""

    checkout: Line
    branch: Line
    into: Line
    changes: str  # As in `Ended`.
    is_checked_out: bool  # If false, `checkout` is on another branch and its files are as they were.


class DeskLeft(StreamItem, frozen=True, tag="desk_left"):
    """The follower says that this visit to the desk is over, and its terminal program has ended."""

    visit_id: Id
    changes: str = ""  # As in `Ended`.


class MovedAhead(StreamItem, frozen=True, tag="hastened"):
    """The follower says that it has moved this prompt ahead."""

    prompt_id: Id
    to_front: bool = False


class PromptEdited(StreamItem, frozen=True, tag="amended"):
    """The follower says that this waiting prompt now has this text."""

    prompt_id: Id
    text: str


class TooLate(StreamItem, frozen=True, tag="missed"):
    """The follower says that a queue change missed this prompt, which had started or ended."""

    prompt_id: Id


class QueueCleared(StreamItem, frozen=True, tag="cleared"):
    """The follower says which prompts a `ClearQueue` skipped. A long list takes several reports."""

    prompt_ids: tuple[Id, ...]
    total: Count | None = None  # Set only in the last report of one `ClearQueue`.


_TurnReport = Started | ApprovalAsked | AllowedUnasked | Notice | Ended | DeliveryUnreadable
_QueueReport = PromptsReleased | MovedAhead | PromptEdited | TooLate | QueueCleared
_AgentReport = SessionReplaced | OptionsListed | CommandsListed | AgentState | DeskLeft
_GitReport = Patch | GitProposal | WorktreeMade | CommandRunning | Card | CheckEnded
_RaceReport = RaceBegun | RaceStepEnded
_FactReport = WorkspaceFacts | BranchMerged
Report = _TurnReport | _FactReport | _QueueReport | _AgentReport | _GitReport | _RaceReport
