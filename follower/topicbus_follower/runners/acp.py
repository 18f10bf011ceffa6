"""Drives an ACP agent: started when it is first needed, kept between turns, and replaced after a failure."""

import asyncio
import base64
import contextlib
import os
import re
import shlex
from collections.abc import AsyncIterator, Awaitable, Sequence
from pathlib import Path
from typing import Any

import acp
from acp import schema
from msgspec.structs import replace
from pydantic import ValidationError

from topicbus_follower.runners.acp_errors import in_words, without_repeat
from topicbus_follower.runners.acp_session import AUTH_ERRORS, AcpSession
from topicbus_follower.runners.acp_transcript import Transcript
from topicbus_follower.runners.base import Host, KeptAgent, OptionKind, PreparedPrompt, Runner, TurnResult
from topicbus_follower.runners.presets import AgentSpec
from topicbus_follower.runners.process import AgentProcess, StartError
from topicbus_protocol.items import ApprovalAnswer, ListOrSetOption, Option, TurnOutcome
from topicbus_protocol.messages import Progress
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import plural, redact
from topicbus_shared.base.waiting import background_tasks
from topicbus_shared.process.birth import process_clock_s

_START_TIMEOUT_S = 120
_OPTION_TIMEOUT_S = 30
_SILENCE_S = 15.0
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_MAX_IMAGE_BYTES = 3_500_000  # Models refuse larger ones. The agent still gets the path.
# Some agents give their MCP servers none of their own environment, so these are passed on by name.
_MCP_SERVER_VARIABLES = (
    "TOPICBUS_HOME",
    "TOPICBUS_PROFILE",
    "TOPICBUS_WORKSPACE",
    "TOPICBUS_WORKSPACE_DIR",
    "TOPICBUS_RUN",
    "XDG_STATE_HOME",
    "HOME",
)
_SLASH_COMMAND = re.compile(r"/[\w:-]+(?!\S)")  # A path is none.
_REMARK_BY_STOP_REASON = {
    "max_tokens": "The agent stopped at its limit of tokens.",
    "max_turn_requests": "The agent stopped at its limit of model requests.",
    "refusal": "The agent refused to go on.",
}


class _AgentFailed(Exception):
    """The agent did not do what it was asked. The message is for the user."""


class AcpRunner(Runner):
    """Owns the agent's process and session, and the running turn's transcript."""

    def __init__(self, spec: AgentSpec, cwd: Path, tools: Sequence[str]) -> None:
        """`tools` is the command of the MCP server that the agent is offered."""
        self.label = spec.name
        self.identity = shlex.join(spec.command)
        self.caution = spec.caution
        self._spec = spec
        self._cwd = cwd
        self._mcp_command = tools
        self._session: AcpSession | None = None
        self._transcript = Transcript()
        self._opened_at = self._turn_began_at = 0.0
        # If loading the stored session killed the agent, the next start skips it, or every start would fail.
        self._died_resuming = False

    @property
    def is_ready(self) -> bool:
        return (
            self._session is not None and self._session.is_open and not self._session.process.exited.is_set()
        )

    @property
    def kept_agent(self) -> KeptAgent | None:
        if self._session is None or not self.is_ready:
            return None
        return KeptAgent(self._session.process.pid, self._opened_at, self._turn_began_at)

    async def run(self, prompt: PreparedPrompt, host: Host) -> TurnResult:
        async def work() -> TurnResult:
            async with self._open_session(host) as session, self._turn(session) as transcript:
                response = await session.connection.prompt(
                    session_id=session.id, prompt=_content_blocks(prompt, session)
                )
            result = await _turn_result(session, transcript, response.stop_reason, prompt.text)
            return replace(result, tokens=response.usage.total_tokens if response.usage else 0)

        return await self._finish_turn(work(), host)

    async def run_self_started(self, host: Host) -> TurnResult:
        async def work() -> TurnResult:
            if (session := self._session) is None:
                raise _AgentFailed("The agent was ended.")
            async with self._watch_agent(session), self._turn(session) as transcript:
                await session.client.wait_for_self_started_end(transcript)
            remark = "" if transcript.text else _ended_without_text(transcript)
            return TurnResult(TurnOutcome.ANSWERED, transcript.text, remark)

        return await self._finish_turn(work(), host)

    def progress(self, prompt_id: str) -> Progress:
        return self._transcript.progress(prompt_id)

    def partial_answer(self) -> str:
        return self._transcript.text

    async def list_or_set_option(self, request: ListOrSetOption, host: Host) -> tuple[str, list[Option]]:
        try:
            async with self._open_session(host) as session, asyncio.timeout(_OPTION_TIMEOUT_S):
                return await session.list_or_set_option(request)
        except _AgentFailed as failure:
            raise Rejected(str(failure)) from None

    async def cancel(self) -> bool:
        if self._session is None or not self._session.client.in_turn:
            return False
        self._session.client.note_cancel()
        with contextlib.suppress(ConnectionError):
            await self._session.connection.cancel(session_id=self._session.id)
        return True

    async def close(self) -> None:
        session, self._session = self._session, None
        self._transcript = Transcript()
        if session is not None:
            session.client.mute()
            await session.process.stop()
            with contextlib.suppress(ConnectionError):
                await session.connection.close()

    async def _finish_turn(self, work: Awaitable[TurnResult], host: Host) -> TurnResult:
        """Waits for a turn's work. An agent that fails at it is ended."""
        try:
            result, transcript = await work, self._transcript
            result = replace(
                result,
                cost=transcript.cost,
                narration_chars=transcript.narration_chars,
                context_percent=transcript.context_percent,
            )
        except _AgentFailed as failure:
            text = without_repeat(self._transcript.messages, str(failure))
            result = TurnResult(TurnOutcome.FAILED, text, str(failure))
        self._transcript = Transcript()
        if result.outcome is TurnOutcome.FAILED:
            await host.end_agent()  # The next prompt gets a fresh process, which also sees a new login.
        return result

    @contextlib.asynccontextmanager
    async def _turn(self, session: AcpSession) -> AsyncIterator[Transcript]:
        self._transcript, self._turn_began_at = session.client.begin_turn(), process_clock_s()
        try:
            async with background_tasks(_show_stderr_in_silence(session, self._transcript)):
                yield self._transcript
        finally:
            session.client.end_turn()

    @contextlib.asynccontextmanager
    async def _open_session(self, host: Host) -> AsyncIterator[AcpSession]:
        """Gives the block an open session. Any fault of the agent is raised as `_AgentFailed`."""
        session = (
            self._session if self._session is not None and self.is_ready else await self._start_agent(host)
        )
        async with self._watch_agent(session):
            if not session.is_open:
                may_resume, self._died_resuming = not self._died_resuming, False
                async with asyncio.timeout(_START_TIMEOUT_S):
                    await session.open(self._spec, may_resume=may_resume)
                self._opened_at = process_clock_s()
            await session.apply_default_model()
            yield session

    @contextlib.asynccontextmanager
    async def _watch_agent(self, session: AcpSession) -> AsyncIterator[None]:
        """Raises `_AgentFailed` for any fault of the agent during the block, such as its exit."""
        try:
            async with background_tasks(session.raise_on_exit()):
                yield
        except acp.RequestError as error:
            raise _AgentFailed(self._explain_error(error)) from None
        except ConnectionError:
            self._died_resuming = session.is_resuming
            raise _AgentFailed(f"The agent {await session.process.describe_exit()}") from None
        except TimeoutError:
            self._died_resuming = session.is_resuming
            stderr_tail = await session.process.stderr_tail()
            raise _AgentFailed(f"The agent did not answer in time. Does it speak ACP?{stderr_tail}") from None
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            raise _AgentFailed(f"The agent's reply is not valid ACP: {where}: {problem['msg']}") from None

    async def _start_agent(self, host: Host) -> AcpSession:
        if self._session is not None:
            await host.end_agent()
        try:
            process = await AgentProcess.start(self._spec.command, self._cwd, self._spec.env)
        except StartError as error:
            hint = f"\nTo install it: {self._spec.install}" if self._spec.install else ""
            raise _AgentFailed(f"{error}{hint}") from None
        env = [
            schema.EnvVariable(name=name, value=os.environ[name])
            for name in _MCP_SERVER_VARIABLES
            if name in os.environ
        ]
        servers = [
            schema.McpServerStdio(name="topicbus", command=program, args=list(self._mcp_command[1:]), env=env)
            for program in self._mcp_command[:1]
        ]
        self._session = AcpSession(process, host, self._cwd, servers, self.woke)
        return self._session

    def _explain_error(self, error: acp.RequestError) -> str:
        message = in_words(str(error), error.data)
        if error.code in AUTH_ERRORS:
            return f"The agent has no working credentials: {message}\n{self._spec.sign_in}"
        return f"The agent reported an error: {message}"


async def try_agent(spec: AgentSpec, cwd: Path) -> None:
    """Opens a session and sends no prompt. Raises `Rejected` with the reason if that fails."""
    runner = AcpRunner(spec, cwd, ())
    try:
        async with asyncio.timeout(_OPTION_TIMEOUT_S):
            await runner.list_or_set_option(ListOrSetOption(OptionKind.MODEL), _NullHost())
    except TimeoutError:
        raise Rejected("The agent did not answer in time. Does it speak ACP?") from None
    finally:
        await runner.close()


class _NullHost:
    """The `Host` for `try_agent`: it remembers nothing, and has no user to ask."""

    async def ask(self, *_: object, **__: object) -> ApprovalAnswer | None:
        return None

    def notify(self, text: str) -> None: ...

    async def send_file(self, name: str, data: bytes, caption: str) -> None: ...

    def recall(self, key: str) -> str:
        return ""

    def default_model(self) -> str:
        return ""

    async def remember(self, key: str, value: str) -> None: ...

    async def end_agent(self) -> None: ...


def _content_blocks(prompt: PreparedPrompt, session: AcpSession) -> list[Any]:
    """Makes the prompt's ACP content: its text, and its images if the agent takes them."""
    blocks: list[Any] = [schema.TextContentBlock(type="text", text=prompt.text)]
    if session.capabilities.prompt_capabilities and session.capabilities.prompt_capabilities.image:
        for file in prompt.files:
            if (
                file.mime in _IMAGE_TYPES
                and file.path.is_file()
                and file.path.stat().st_size <= _MAX_IMAGE_BYTES
            ):
                data = base64.b64encode(file.path.read_bytes()).decode()
                blocks.append(schema.ImageContentBlock(type="image", data=data, mime_type=file.mime))
    return blocks


async def _show_stderr_in_silence(session: AcpSession, transcript: Transcript) -> None:
    """An agent that is out of quota may say so only on stderr, and then retry for ever."""
    before_turn = await session.process.stderr_tail()
    while True:
        await asyncio.sleep(_SILENCE_S / 5)
        is_silent = session.client.silent_s >= _SILENCE_S and not transcript.has_open_tool_call
        if is_silent and (tail := await session.process.stderr_tail()) != before_turn:
            transcript.silence_note = f"\n\nThe agent is silent.{redact(tail)}"


def _ended_without_text(transcript: Transcript) -> str:
    return f"The agent ended its turn after {plural(len(transcript.tools), 'tool call')}, with no text."


async def _turn_result(
    session: AcpSession, transcript: Transcript, stop_reason: str, prompt: str
) -> TurnResult:
    """Decides a turn's outcome from what the agent sent and why it stopped."""
    # "end_turn" needs no remark. A reason that ACP adds later is treated the same.
    text, remark = transcript.text, _REMARK_BY_STOP_REASON.get(stop_reason, "")
    if stop_reason == "cancelled":
        return TurnResult(TurnOutcome.STOPPED, text, "The agent ended the turn early.")
    if text and session.client.dialect.is_failure(last := transcript.messages[-1]):
        raise _AgentFailed(f"The agent reported an error: {in_words(last)}")
    if text.strip():
        return TurnResult(TurnOutcome.ANSWERED, text, remark)
    if transcript.tools:
        return TurnResult(TurnOutcome.ANSWERED, detail=remark or _ended_without_text(transcript))
    if not remark and (command := _SLASH_COMMAND.match(prompt)):  # Such as /compact, or a toggle.
        return TurnResult(TurnOutcome.ANSWERED, detail=f"{command[0]} is done.")
    cause = remark or "The agent ended its turn with no text and no tool call. Check its login and model."
    return TurnResult(TurnOutcome.FAILED, detail=cause + await session.process.stderr_tail())
