"""The interface between the turn queue and whatever does the work."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from topicbus_protocol.items import Option, Outcome


class Turn(Struct, frozen=True):
    """One prompt to work on."""

    id: str
    text: str


class Result(Struct, frozen=True):
    outcome: Outcome
    text: str = ""  # The agent's words, as Markdown; also those it got out before it failed.
    detail: str = ""  # A failure's cause and the next step, or a remark on the answer.


class Host(Protocol):
    """What a runner can ask of its follower."""

    async def ask(self, title: str, detail: str, options: Sequence[Option]) -> str | None:
        """The id of the option that the user chose, or None if the turn ended first."""

    def notify(self, text: str) -> None: ...

    def session(self) -> str: ...

    async def save_session(self, session_id: str) -> None: ...

    async def end_agent(self) -> None:
        """Ends every process that the runner started and their tools, then closes the runner."""


class Runner(Protocol):
    label: str  # For the topic's greeting. Never a command's arguments, which may hold a secret.
    description: str  # A stored session is resumed only by a runner with the same one.
    caution: str

    async def run(self, turn: Turn, host: Host) -> Result: ...

    async def cancel(self) -> bool:
        """Asks the agent to end the running turn. Returns whether there is a way to ask."""

    async def close(self) -> None:
        """Lets go of the agent. The next `run` starts it again."""
