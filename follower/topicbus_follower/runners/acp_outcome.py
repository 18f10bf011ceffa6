"""Decides how an ACP agent's turn ended, from what it sent and how it replied."""

import re

import acp
from msgspec.structs import replace

from topicbus_follower.runners.acp_errors import in_words, without_repeat
from topicbus_follower.runners.acp_session import AUTH_ERRORS, AcpSession
from topicbus_follower.runners.acp_transcript import Transcript
from topicbus_follower.runners.base import TurnResult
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

    def __init__(self, message: str, blocker: Blocker | None = None) -> None:
        super().__init__(message)
        self.blocker = blocker


def explain_error(error: acp.RequestError, session: AcpSession, spec: AgentSpec) -> AgentFailed:
    message = in_words(str(error), error.data)
    if error.code in AUTH_ERRORS:
        text = f"The agent has no working credentials: {message}\n{spec.sign_in}"
        return AgentFailed(text, Blocker(BlockerKind.CREDENTIALS))
    return AgentFailed(f"The agent reported an error: {message}")


def failed_result(failure: AgentFailed, transcript: Transcript) -> TurnResult:
    text = without_repeat(transcript.messages, str(failure))
    blocker = failure.blocker and replace(failure.blocker, did_work=bool(text or transcript.tools))
    return TurnResult(TurnOutcome.FAILED, text, str(failure), blocker=blocker)


def self_started_result(session: AcpSession, transcript: Transcript) -> TurnResult:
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
    if text and session.client.dialect.is_failure(last := transcript.messages[-1]):
        raise AgentFailed(f"The agent reported an error: {in_words(last)}")
    if text.strip():
        return TurnResult(TurnOutcome.ANSWERED, text, remark)
    if transcript.tools:
        return TurnResult(TurnOutcome.ANSWERED, detail=remark or _ended_without_text(transcript))
    if not remark and (command := _SLASH_COMMAND.match(prompt)):  # Such as /compact, or a toggle.
        return TurnResult(TurnOutcome.ANSWERED, detail=f"{command[0]} is done.")
    cause = remark or "The agent ended its turn with no text and no tool call. Check its login and model."
    return TurnResult(TurnOutcome.FAILED, detail=cause + await session.process.stderr_tail())
