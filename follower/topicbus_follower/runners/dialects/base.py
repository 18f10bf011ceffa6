"""How an ACP agent behaves unless its own module says otherwise."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from topicbus_follower.runners.acp_errors import AgentError
from topicbus_follower.runners.dialects.terminal import TerminalProgram
from topicbus_protocol.items import BlockerKind


class TurnTail(Struct, frozen=True):
    """The last updates of a turn that is over, as raw JSON and with its status text."""

    updates: tuple[dict[str, Any], ...] = ()
    session_id: str = ""
    began_at: float = 0.0  # As a Unix time.

    @property
    def last_chunk(self) -> tuple[str, str]:
        """The text and the message id of the last chunk. Both are empty if a tool call came after it."""
        for update in reversed(self.updates):
            match update:
                case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                    return text, str(update.get("messageId") or "")
                case {"sessionUpdate": "tool_call"}:
                    break
                case _:
                    pass
        return "", ""


class Dialect:
    quiet_s = 3.0  # A self-started turn ends after this much silence, with no tool call or request open.
    allow_always_may_change_mode = False  # Whether such an answer can change the mode with no update.
    second_prompt_joins_turn = False  # Whether a prompt sent during a turn steers that turn.
    rejection_ends_turn = False  # Whether rejecting a request ends the turn, and drops what steered it.
    has_mcp = True  # Whether it starts the MCP servers that it is offered.
    missing_session_words: tuple[str, ...] = ()  # An error with one of these means that a session is gone.
    only_list_shows_missing_session = False  # Whether its error for a missing session is like any other.
    internal_text: re.Pattern[str] | None = None  # In a replayed history, what neither side really said.
    total_may_roll_back = False  # Whether a running total that falls may not have started again from 0.
    terminal: TerminalProgram | None = None  # For `topicbus desk`.

    def is_status(self, text: str) -> bool:
        """Checks whether a chunk of message text is the agent's status, and no part of an answer."""
        return False

    def is_warning(self, text: str) -> bool:
        """Checks whether a chunk is status text that the user should get as a notice."""
        return False

    def hidden_failure(self, tail: TurnTail) -> AgentError | None:
        """Finds a failure of the model that the agent's reply may not tell of. This may read files."""
        return None

    def blocker_kind(self, error: AgentError) -> BlockerKind | None:
        """Reads the agent's own name for an error's cause. With None, the status and the words decide."""
        return None

    def limit_resets_at(self, usage_meta: Mapping[str, Any]) -> float:
        """Reads when a usage limit ends from the turn's usage updates. Returns 0 if they do not say."""
        return 0

    def ends_self_started_turn(self, update: object) -> bool:
        """Checks whether this update is the agent's signal that it has finished what it began by itself."""
        return False

    def mode_in_text(self, text: str) -> str | None:
        """Reads the mode that a chunk of message text announces, if it announces one."""
        return None

    def is_credible_mode(self, mode: str, *, just_allowed_always: bool) -> bool:
        """Checks whether to believe such text. The model can write it too, and must gain no freedom by it."""
        return False

    def api_key_method(self, cwd: Path, env: Mapping[str, str]) -> str | None:
        """Names the `authenticate` method that makes the agent use the API key in `env`, its environment.

        Returns None if there is no such key, or if that could replace a sign-in of the user's.
        """
        return None

    def session_meta(self) -> dict[str, Any]:
        """Makes the `_meta` of a request that opens a session."""
        return {}

    def conversation_id(self, message: dict[str, Any]) -> str | None:
        """Reads the id by which the conversation can now be resumed, if this raw message tells it."""
        return None

    def background_tasks(self, message: dict[str, Any]) -> int | None:
        """Reads how many tasks the agent has in the background, if this raw message tells it."""
        return None

    def running_total(self, message: dict[str, Any]) -> tuple[float, str] | None:
        """Reads what the session has cost so far, and in which currency, if this raw message tells it."""
        match message:
            case {"params": {"update": {"cost": {"amount": total, "currency": str(code)}}}}:
                return (total, code) if isinstance(total, int | float) else None
            case _:
                return None

    def resumed_total(self, session_id: str, env: Mapping[str, str], last: float | None) -> float | None:
        """Says above what the running total of a resumed session is new cost. This may read files.

        `last` is the total that was last counted. None, there and as the result, means unknown.
        """
        return last

    def tokens_told_early(self, message: dict[str, Any]) -> int:
        """Reads the tokens of a part of a turn from a raw message, since a turn's end may not tell them."""
        return 0

    def left_out_of_request(self, call: dict[str, Any]) -> str:
        """Names what the agent has left out of a tool call that it wants approved, if anything."""
        return ""

    def moved_paths(self, call: dict[str, Any]) -> list[str]:
        """Lists the files that an edit moves away, where its diff names only their new places."""
        return []

    def makes_media(self, call: dict[str, Any]) -> bool:
        """Checks whether a tool call's images are made for the user, and not merely read by the agent."""
        return False
