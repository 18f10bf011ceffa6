"""The interface between the turn queue and whatever does the work."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from topicbus_protocol.items import ApprovalAnswer, ListOrSetOption, Option, TurnOutcome
from topicbus_protocol.messages import Progress
from topicbus_shared.base.errors import Rejected


class LocalFile(Struct, frozen=True):
    path: Path
    mime: str


class Task(Struct, frozen=True):
    """One prompt to work on. Its text also names its files."""

    id: str
    text: str
    files: tuple[LocalFile, ...] = ()


class Result(Struct, frozen=True):
    outcome: TurnOutcome
    text: str = ""  # The agent's words, as Markdown; also those it got out before it failed.
    detail: str = ""  # A failure's cause and the next step, or a remark on the answer.
    tokens: int = 0
    cost: str = ""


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
    ) -> ApprovalAnswer | None:
        """What the user chose or wrote, or None if the turn ended first."""

    def notify(self, text: str) -> None: ...

    async def send_file(self, name: str, data: bytes, caption: str) -> None:
        """Returns once a leader has it on disk."""

    def recall(self, key: str) -> str:
        """The stored "session", "model" or "mode" of this agent; empty if there is none."""

    def default_model(self) -> str:
        """The project's, for as long as the user has chosen none."""

    async def remember(self, key: str, value: str) -> None: ...

    async def end_agent(self) -> None:
        """Ends every process that the runner started and their tools, then closes the runner."""


class Runner(ABC):
    label: str  # For the topic's greeting. Never a command's arguments, which may hold a secret.
    description: str  # What is remembered is recalled only by a runner with the same one.
    caution = ""

    @abstractmethod
    async def run(self, task: Task, host: Host) -> Result: ...

    @property
    def is_ready(self) -> bool:
        """Whether `tune` would start nothing."""
        return True

    def progress(self, prompt_id: str) -> Progress | None:
        return None

    def take_said(self) -> str:
        """What the agent had said when its `run` was cancelled."""
        return ""

    async def tune(self, wish: ListOrSetOption, host: Host) -> tuple[str, list[Option]]:
        """Sets a model or a mode if the wish has a value. Returns the current one, and those on offer."""
        raise Rejected(f"Only an ACP agent has a {wish.what} to choose.")

    async def cancel(self) -> bool:
        """Asks the agent to end the running turn. Returns whether there is a way to ask."""
        return False

    async def close(self) -> None:
        """Lets go of the agent. The next `run` starts it again."""
        return
