"""The interface between the turn loop and a runner, which is whatever works on a prompt."""

import asyncio
import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, StrEnum, auto
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from topicbus_protocol.items import (
    ApprovalAnswer,
    Blocker,
    ListOrSetOption,
    Option,
    SettingsInForce,
    TurnOutcome,
)
from topicbus_protocol.messages import Progress
from topicbus_shared.base.errors import Rejected
from topicbus_shared.journal.spending import UsedSince


class OptionKind(StrEnum):
    """What the user can choose for an agent. The values are also keys of the journal's memory.

    `ListOrSetOption.what` is the leader's to fill in, and a newer leader may name a further option. So the
    functions that take an option take any string.
    """

    MODEL = "model"
    EFFORT = "effort"
    MODE = "mode"
    SESSION = "session"


class LocalFile(Struct, frozen=True):
    path: Path
    mime: str


class PreparedPrompt(Struct, frozen=True):
    """A prompt whose files are on disk. Its text includes their paths, and the words of any voice note."""

    id: str
    text: str
    files: tuple[LocalFile, ...] = ()


class TurnResult(Struct, frozen=True):
    outcome: TurnOutcome
    text: str = ""  # The agent's answer, as Markdown. After a failure, the answer so far.
    detail: str = ""  # A failure's cause and the next step, or a remark on the answer.
    cost: str = ""  # These four are as in `Ended`.
    narration_chars: int = 0
    context_percent: int = 0
    blocker: Blocker | None = None


class SteerOutcome(Enum):
    """What became of a message that was handed to the running turn."""

    JOINED = auto()
    TURN_OVER = auto()  # The agent did not take it, because the turn had just ended.
    REFUSED = auto()  # The agent did not take it, and goes on.
    UNKNOWN = auto()  # The agent may have taken it, so it must not be sent again.


class KeptAgent(Struct, frozen=True):
    """An agent's process that outlives its turns. The times are `process_clock_s()`'s."""

    pid: int
    opened_at: float  # When its session was ready. What it had started by then is part of the agent.
    turn_began_at: float  # When its latest turn began.


class TooLongToShow(Rejected):
    """An approval was not asked, because the user could not have read all of it."""


class Host(Protocol):
    """What a runner can ask of its follower."""

    async def ask(
        self,
        title: str,
        detail: str,
        options: Sequence[Option],
        *,
        is_question: bool = False,
        takes_text: bool = False,
        is_plan: bool = False,
        is_routine: bool = False,
        reason: str = "",
        said: str = "",
    ) -> ApprovalAnswer | None:
        """Asks the user for an approval. Returns their answer, or None if the turn ended first.

        In a sandbox, a request that `is_routine` may be allowed without asking: see `allowance.py`.
        Raises `TooLongToShow`, and tells the user so, if they could not read all of it.
        """

    def notify(self, text: str) -> None:
        """Posts plain text in the workspace's topic, without waiting."""

    async def send_file(self, name: str, data: bytes, caption: str) -> None:
        """Sends a file to the workspace's topic. Returns once a leader has the file on disk."""

    def announce_commands(self, commands: Sequence[Option]) -> None:
        """Tells the leader the agent's own slash commands. An `id` is a name, and a `name` a summary."""

    def recall(self, key: str) -> str:
        """Reads the value that this agent stored for an `OptionKind`. It is empty if there is none."""

    def default_model(self) -> str:
        """Reads the project's model, which applies until the user chooses one."""

    async def remember(self, key: str, value: str) -> None:
        """Stores a value for `recall`. Returns once it is on disk."""

    def note_usage(self, used: UsedSince) -> None:
        """Adds tokens or cost to the running turn, or between turns to the next one."""

    def last_total(self, session_id: str) -> float | None:
        """Reads the last running total that was noted, if it was this session's."""

    async def end_agent(self) -> None:
        """Ends every process that the runner started and their tools, then closes the runner."""


class Runner(ABC):
    label: str  # For the topic's greeting. Never a command's arguments, which may hold a secret.
    identity: str  # Stored with each remembered value, so that another agent does not recall it.
    caution = ""  # A warning for the topic's greeting.
    acp_command: tuple[str, ...] = ()  # An ACP agent's. `topicbus desk` finds the terminal program by it.
    keeps_process = False  # Whether a process stays between turns, which sleep would end.

    @functools.cached_property
    def woke(self) -> asyncio.Event:
        """Set while the agent is at work by itself, and no turn has begun for that."""
        return asyncio.Event()

    @abstractmethod
    async def run(self, prompt: PreparedPrompt, host: Host) -> TurnResult:
        """Works on one prompt. The turn loop cancels this if the turn is stopped and does not end."""

    async def run_self_started(self, host: Host) -> TurnResult:
        """Follows the work that set `woke` to its end. It is stopped in the same way as `run`."""
        raise NotImplementedError

    @property
    def kept_agent(self) -> KeptAgent | None:
        """The agent's process, if it is alive and can serve the next turn too."""
        return None

    @property
    def live_agent(self) -> KeptAgent | None:
        """The agent's process if it is alive, even one with no session or in a replaced directory."""
        return None

    @property
    def can_sleep(self) -> bool:
        """Whether the conversation would go on after the agent's process, or the follower, has ended."""
        return True

    @property
    def wakes_within_s(self) -> float:
        """How long after the end of a background job the agent may yet set `woke` for it."""
        return 0

    @property
    def has_background_task(self) -> bool:
        """Whether the agent says that it has work in the background, or has yet to react to its end."""
        return False

    @property
    def settings_in_force(self) -> SettingsInForce | None:
        """What the agent last said of its settings. None if it is not running."""
        return None

    @property
    def context_percent(self) -> int:
        """How full the agent has said that its context is, in the running turn. 0 if it has not."""
        return 0

    def load_code(self) -> None:
        """Imports now what would otherwise be imported when the agent is first needed."""
        return

    @property
    def is_ready(self) -> bool:
        """Whether `list_or_set_option` can run without starting the agent."""
        return True

    def progress(self, prompt_id: str) -> Progress | None:
        """Describes the running turn so far, for its preview."""
        return None

    def partial_answer(self) -> str:
        """Reads what the agent had answered when `run` was cancelled."""
        return ""

    async def list_or_set_option(self, request: ListOrSetOption, host: Host) -> tuple[str, list[Option]]:
        """Sets an agent option if the request has a value. Returns its current value, and those on offer."""
        raise Rejected(f"Only an ACP agent has a {request.what} to choose.")

    async def last_exchange(self, host: Host) -> str:
        """Opens the stored session, and describes its last prompt and answer. It may raise `Rejected`."""
        return ""

    async def can_steer(self) -> bool:
        """Waits until the agent has the running turn's prompt, and checks that `steer` can add to it."""
        return False

    async def steer(self, prompt: PreparedPrompt) -> SteerOutcome:
        """Hands a further message to the running turn."""
        return SteerOutcome.REFUSED

    async def cancel(self) -> bool:
        """Asks the agent to end the running turn. Returns False if there is no way to ask."""
        return False

    async def close(self) -> None:
        """Releases the agent's process and connection. The next `run` starts the agent again."""
        return
