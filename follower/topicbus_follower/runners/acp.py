"""Runs turns on an ACP agent. `acp_agent.py` keeps its process, and `acp_outcome.py` judges a turn's end."""

import asyncio
import base64
import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Sequence
from pathlib import Path
from typing import Any

from acp import RequestError, schema
from msgspec.structs import replace

from topicbus_follower.runners.acp_agent import AcpAgent
from topicbus_follower.runners.acp_errors import AgentError
from topicbus_follower.runners.acp_outcome import (
    AgentFailed,
    error_in_reply,
    explain,
    failed_result,
    self_started_result,
    turn_result,
)
from topicbus_follower.runners.acp_session import AcpSession
from topicbus_follower.runners.acp_steering import AcpSteering
from topicbus_follower.runners.acp_transcript import Transcript
from topicbus_follower.runners.base import (
    Host,
    KeptAgent,
    OptionKind,
    PreparedPrompt,
    Runner,
    SteerOutcome,
    TurnResult,
)
from topicbus_follower.runners.head_start import HeadStart
from topicbus_follower.runners.own_commands import with_file_note
from topicbus_follower.runners.presets import AgentSpec
from topicbus_follower.runners.process import SHOWN_PAST_LIMIT_CHARS
from topicbus_protocol.items import ApprovalAnswer, ListOrSetOption, Option, SettingsInForce, TurnOutcome
from topicbus_protocol.messages import Progress
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import redact
from topicbus_shared.base.waiting import background_tasks
from topicbus_shared.journal.spending import UsedSince
from topicbus_shared.process.birth import process_clock_s

_OPTION_TIMEOUT_S = 30
_SILENCE_S = 15.0
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_MAX_IMAGE_BYTES = 3_500_000  # Models refuse larger ones. The agent still gets the path.


class AcpRunner(Runner):
    """Owns the agent and the running turn's transcript."""

    keeps_process = True

    def __init__(
        self,
        spec: AgentSpec,
        cwd: Path,
        tools: Sequence[str],
        head_start: HeadStart | None = None,
        woke: asyncio.Event | None = None,
    ) -> None:
        """`tools` is the command of the MCP server that the agent is offered."""
        self.label = spec.name
        self.acp_command = spec.command
        self.identity = spec.identity
        self.caution = spec.caution
        self.woke = woke or self.woke
        self._agent = AcpAgent(spec, cwd, tools, self.woke, head_start or HeadStart())
        self._spec = spec
        self._tools = tools
        self._told_of_files: AcpSession | None = None  # The session that knows how to send a file.
        self._transcript = Transcript()
        self._steering = AcpSteering()
        self._turn_began_at = 0.0

    @property
    def is_ready(self) -> bool:
        return self._agent.is_ready

    @property
    def kept_agent(self) -> KeptAgent | None:
        return self.live_agent if self.is_ready else None

    @property
    def live_agent(self) -> KeptAgent | None:
        if (session := self._agent.session) is None or session.process.exited.is_set():
            return None
        opened_at = self._agent.opened_at if session.is_open else math.inf
        return KeptAgent(session.process.pid, opened_at, self._turn_began_at)

    @property
    def can_sleep(self) -> bool:
        if (session := self._agent.session) is None or not self.is_ready:
            return True
        abilities = session.capabilities.session_capabilities
        return bool(session.capabilities.load_session or (abilities and abilities.resume is not None))

    @property
    def wakes_within_s(self) -> float:
        return self._agent.session.client.dialect.quiet_s if self._agent.session else 0

    @property
    def has_background_task(self) -> bool:
        session = self._agent.session
        return session is not None and self._agent.is_running and session.client.tasks.keep_agent_busy

    @property
    def settings_in_force(self) -> SettingsInForce | None:
        session = self._agent.session
        return session.client.settings.in_force() if session and self._agent.is_running else None

    @property
    def context_percent(self) -> int:
        return self._transcript.context_percent

    async def run(self, prompt: PreparedPrompt, host: Host) -> TurnResult:
        async def work() -> TurnResult:
            async with self._agent.open_session(host) as session, self._turn(session) as transcript:
                noted = self._with_notes(prompt, session)
                session.tail.restart()
                try:
                    response = await self._steering.prompt(session, _content_blocks(noted, session))
                except RequestError as reply:
                    hidden = await _hidden_failure(session)
                    error = error_in_reply(reply, hidden)
                    raise self._explain(error, session, from_model=hidden is not None) from None
            if (hidden := await _hidden_failure(session)) and response.stop_reason != "cancelled":
                raise self._explain(hidden, session)
            if noted != prompt and response.stop_reason == "end_turn":  # Else the model may not have read it.
                self._told_of_files = session
            return await turn_result(session, transcript, response.stop_reason, prompt.text)

        return await self._finish_turn(work(), host)

    async def run_self_started(self, host: Host) -> TurnResult:
        async def work() -> TurnResult:
            if (session := self._agent.session) is None:
                raise AgentFailed("The agent was ended.")
            async with self._agent.watch(session), self._turn(session) as transcript:
                await session.client.wait_for_self_started_end(transcript)
            if hidden := await _hidden_failure(session):
                raise self._explain(hidden, session)
            return self_started_result(transcript)

        return await self._finish_turn(work(), host)

    def progress(self, prompt_id: str) -> Progress:
        return self._transcript.progress(prompt_id)

    def partial_answer(self) -> str:
        return self._transcript.text

    async def list_or_set_option(self, request: ListOrSetOption, host: Host) -> tuple[str, list[Option]]:
        try:
            async with self._agent.open_session(host) as session, asyncio.timeout(_OPTION_TIMEOUT_S):
                return await session.list_or_set_option(request)
        except AgentFailed as failure:
            raise Rejected(str(failure)) from None

    async def last_exchange(self, host: Host) -> str:
        try:
            return await self._agent.last_exchange(host)
        except AgentFailed as failure:
            raise Rejected(str(failure)) from None

    async def can_steer(self) -> bool:
        return await self._steering.is_possible()

    async def steer(self, prompt: PreparedPrompt) -> SteerOutcome:
        if (session := self._agent.session) is None:
            return SteerOutcome.TURN_OVER
        return await self._steering.steer(_content_blocks(prompt, session))

    async def cancel(self) -> bool:
        if (session := self._agent.session) is None or not session.client.in_turn:
            return False
        session.client.note_cancel()
        with contextlib.suppress(ConnectionError):
            await session.connection.cancel(session_id=session.id)
        return True

    async def close(self) -> None:
        self._transcript = Transcript()
        await self._agent.close()

    def _with_notes(self, prompt: PreparedPrompt, session: AcpSession) -> PreparedPrompt:
        if session.client.dialect.has_mcp or self._told_of_files is session:
            return prompt
        return replace(prompt, text=with_file_note(prompt.text, self._tools))

    def _explain(self, error: AgentError, session: AcpSession, *, from_model: bool = True) -> AgentFailed:
        failure = explain(error, session.client.dialect, self._spec, self._transcript.usage_meta)
        failure.from_model = from_model
        return failure

    async def _finish_turn(self, work: Awaitable[TurnResult], host: Host) -> TurnResult:
        """Waits for a turn's work. An agent that fails at it is ended, unless it is known to be sound."""
        is_sound = False
        try:
            result, transcript = await work, self._transcript
            result = replace(
                result,
                cost=transcript.cost,
                narration_chars=transcript.narration_chars,
                context_percent=transcript.context_percent,
            )
        except AgentFailed as failure:
            result, is_sound = failed_result(failure, self._transcript), failure.spares_agent
            if (session := self._agent.session) and session.process.passed_limit:
                result = replace(result, text=result.text[:SHOWN_PAST_LIMIT_CHARS])
        self._transcript = Transcript()
        if result.outcome is TurnOutcome.FAILED and not is_sound:
            await host.end_agent()  # The next prompt gets a fresh process, which also sees a new login.
        return result

    @contextlib.asynccontextmanager
    async def _turn(self, session: AcpSession) -> AsyncIterator[Transcript]:
        self._transcript, self._turn_began_at = session.client.begin_turn(), process_clock_s()
        session.transport.begin_turn()
        session.meter.begin_turn()
        try:
            async with background_tasks(_show_stderr_in_silence(session, self._transcript)):
                yield self._transcript
        finally:
            session.client.end_turn()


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

    def announce_commands(self, commands: Sequence[Option]) -> None: ...

    def recall(self, key: str) -> str:
        return ""

    def default_model(self) -> str:
        return ""

    async def remember(self, key: str, value: str) -> None: ...

    def note_usage(self, used: UsedSince) -> None: ...

    def last_total(self, session_id: str) -> float | None:
        return None

    async def end_agent(self) -> None: ...


async def _hidden_failure(session: AcpSession) -> AgentError | None:
    return await asyncio.to_thread(session.client.dialect.hidden_failure, session.tail.pop(session.id))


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
