"""Decides how an ACP agent's turn ended, from what it sent and how it replied."""

import re
import time
from collections.abc import Mapping
from typing import Any

import acp
from msgspec.structs import replace

from topicbus_follower.runners.acp_blockers import blocker_of
from topicbus_follower.runners.acp_errors import AgentError, without_repeat
from topicbus_follower.runners.acp_session import AUTH_ERRORS, AcpSession
from topicbus_follower.runners.acp_transcript import Transcript
from topicbus_follower.runners.base import TurnResult
from topicbus_follower.runners.dialects import Dialect
from topicbus_follower.runners.presets import AgentSpec
from topicbus_protocol.items import Blocker, BlockerKind, TurnOutcome
from topicbus_shared.base.text import plural

_SLASH_COMMAND = re.compile(r"/[\w:-]+(?!\S)")  # A path is none.
_REMARK_BY_STOP_REASON = {
    "max_tokens": "The agent stopped at its limit of tokens.",
    "max_turn_requests": "The agent stopped at its limit of model requests.",
    "refusal": "The agent refused to go on.",
}


class AgentFailed(Exception):
    """The agent did not do what it was asked. The message is for the user."""

    def __init__(self, message: str, blocker: Blocker | None = None, shown: str = "") -> None:
        super().__init__(message)
        self.blocker = blocker
        self.shown = shown  # The message text that the agent also sent the error as, if any.
        self.from_model = False  # Whether the agent is known to have only passed on its model's failure.

    @property
    def spares_agent(self) -> bool:
        """Whether the agent is sound, so that it and its background jobs should live on."""
        return self.blocker.kind == BlockerKind.USAGE_LIMIT if self.blocker else self.from_model


def explain_error(error: acp.RequestError, session: AcpSession, spec: AgentSpec) -> AgentFailed:
    return explain(error_in_reply(error), session.client.dialect, spec, {})


def error_in_reply(reply: acp.RequestError, hidden: AgentError | None = None) -> AgentError:
    """Joins an agent's error reply with what else it has said of that failure."""
    error = AgentError(str(reply), reply.code, reply.data, needs_sign_in=reply.code in AUTH_ERRORS)
    if hidden is None:
        return error
    # A reply that asks for a sign-in says no more than that.
    return replace(
        error, message=hidden.message if error.needs_sign_in else error.message, shown=hidden.shown
    )


def explain(
    error: AgentError, dialect: Dialect, spec: AgentSpec, usage_meta: Mapping[str, Any]
) -> AgentFailed:
    now = time.time()
    blocker = blocker_of(error, dialect, now)
    if blocker and blocker.kind == BlockerKind.CREDENTIALS:
        text = f"The agent has no working credentials: {error.words}\n{spec.sign_in}"
        return AgentFailed(text, blocker, error.shown)
    exact = dialect.limit_resets_at(usage_meta)
    if blocker and blocker.kind == BlockerKind.USAGE_LIMIT and exact > now:
        blocker = replace(blocker, resets_at=exact)
    return AgentFailed(f"The agent reported an error: {error.words}", blocker, error.shown)


def failed_result(failure: AgentFailed, transcript: Transcript) -> TurnResult:
    text = without_repeat(transcript.messages, str(failure), failure.shown)
    blocker = failure.blocker and replace(failure.blocker, did_work=bool(text or transcript.tools))
    return TurnResult(TurnOutcome.FAILED, text, str(failure), blocker=blocker)


def self_started_result(transcript: Transcript) -> TurnResult:
    remark = "" if transcript.text else _ended_without_text(transcript)
    return TurnResult(TurnOutcome.ANSWERED, transcript.text, remark)


def _ended_without_text(transcript: Transcript) -> str:
    return f"The agent ended its turn after {plural(len(transcript.tools), 'tool call')}, with no text."


async def turn_result(
    session: AcpSession, transcript: Transcript, stop_reason: str, prompt: str
) -> TurnResult:
    """Decides a turn's outcome from what the agent sent and why it stopped."""
    # "end_turn" needs no remark. A reason that ACP adds later is treated the same.
    text, remark = transcript.text, _REMARK_BY_STOP_REASON.get(stop_reason, "")
    if stop_reason == "cancelled":
        return TurnResult(TurnOutcome.STOPPED, text, "The agent ended the turn early.")
    if text.strip():
        return TurnResult(TurnOutcome.ANSWERED, text, remark)
    if transcript.tools:
        return TurnResult(TurnOutcome.ANSWERED, detail=remark or _ended_without_text(transcript))
    if not remark and (command := _SLASH_COMMAND.match(prompt)):  # Such as /compact, or a toggle.
        return TurnResult(TurnOutcome.ANSWERED, detail=f"{command[0]} is done.")
    cause = remark or "The agent ended its turn with no text and no tool call. Check its login and model."
    return TurnResult(TurnOutcome.FAILED, detail=cause + await session.process.stderr_tail())
