"""Keeps an ACP agent's process: started when it is first needed, and kept between turns."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import acp
from acp import schema
from pydantic import ValidationError

from topicbus_follower.runners.acp_outcome import AgentFailed, explain_error
from topicbus_follower.runners.acp_session import AcpSession, CannotResume, Opening
from topicbus_follower.runners.base import Host, OptionKind
from topicbus_follower.runners.directory import WorkingDirectory, describe_missing, directory_id
from topicbus_follower.runners.head_start import HeadStart
from topicbus_follower.runners.presets import AgentSpec
from topicbus_follower.runners.process import StartError
from topicbus_protocol.items import Option
from topicbus_shared.base.text import clip
from topicbus_shared.base.waiting import background_tasks
from topicbus_shared.process.birth import process_clock_s

_START_TIMEOUT_S = 120
_MAX_CAUSE_CHARS = 1000
_TRY_AGAIN, _START_NEW = Option("again", "Try again"), Option("new", "Start a new session")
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


class AcpAgent:
    """Owns the agent's process and its session."""

    def __init__(
        self, spec: AgentSpec, cwd: Path, tools: Sequence[str], woke: asyncio.Event, head_start: HeadStart
    ) -> None:
        """`tools` is the command of the MCP server that the agent is offered."""
        self.session: AcpSession | None = None
        self.opened_at = 0.0
        self._spec = spec
        self._cwd = cwd
        self._directory = WorkingDirectory(cwd)
        self._started_in: tuple[int, int] | None = None  # The `directory_id` that the agent is in.
        self._mcp_command = tools
        self._woke = woke
        self._head_start = head_start
        # A session whose loading killed or hung the agent. The user is asked before it is loaded again.
        self._fatal_session = ""

    @property
    def is_ready(self) -> bool:
        is_outdated = self.session is not None and self.session.process.is_outdated()
        return self.is_running and not is_outdated and directory_id(self._cwd) == self._started_in

    @property
    def is_running(self) -> bool:
        session = self.session
        return session is not None and session.is_open and not session.process.is_finished.is_set()

    async def last_exchange(self, host: Host) -> str:
        """Opens the stored session, and reads its last prompt and answer. Raises `AgentFailed`."""
        return (await self._open(host, Opening.REPLAY)).last_exchange

    async def close(self) -> None:
        session, self.session = self.session, None
        if session is not None:
            session.client.mute()
            await session.process.stop()
            with contextlib.suppress(ConnectionError):
                await session.connection.close()
            await session.client.settings.wait_until_stored()  # Or a late write could undo a /new.

    @contextlib.asynccontextmanager
    async def open_session(self, host: Host) -> AsyncIterator[AcpSession]:
        """Gives the block an open session. Any fault of the agent is raised as `AgentFailed`."""
        session = self.session if self.session and self.is_ready else await self._open(host, Opening.RESUME)
        async with self.watch(session):
            await session.apply_default_model()
            yield session

    @contextlib.asynccontextmanager
    async def watch(self, session: AcpSession) -> AsyncIterator[None]:
        """Raises `AgentFailed` for any fault of the agent during the block, such as its exit.

        If the block was a turn, this then waits for that turn's files, so that they precede its answer.
        """
        try:
            async with self._explaining_faults(session):
                yield
        except AgentFailed:
            await _wait_for_files(session)
            raise
        await _wait_for_files(session)

    @contextlib.asynccontextmanager
    async def _explaining_faults(self, session: AcpSession) -> AsyncIterator[None]:
        try:
            async with background_tasks(session.raise_on_exit()):
                yield
        except acp.RequestError as error:
            raise explain_error(error, session, self._spec) from None
        except ConnectionError:
            raise AgentFailed(f"The agent {await session.process.describe_exit()}") from None
        except TimeoutError:
            stderr_tail = await session.process.stderr_tail()
            raise AgentFailed(f"The agent did not answer in time. Does it speak ACP?{stderr_tail}") from None
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            raise AgentFailed(f"The agent's reply is not valid ACP: {where}: {problem['msg']}") from None

    async def _open(self, host: Host, opening: Opening) -> AcpSession:
        """Starts the agent and opens its session. Only the user can give up one that may still exist."""
        fatal_session, self._fatal_session = self._fatal_session, ""
        if fatal_session and fatal_session == host.recall(OptionKind.SESSION):
            opening = await _ask_how_to_open(host, "The agent died or hung while loading it.")
        while True:
            session = await self._start(host)
            try:
                async with self._explaining_faults(session), asyncio.timeout(_START_TIMEOUT_S):
                    await session.open(self._spec, opening)
            except CannotResume as refusal:
                await host.end_agent()  # The user may take hours, and a fresh process sees what they mend.
                opening = await _ask_how_to_open(host, clip(str(refusal), _MAX_CAUSE_CHARS))
            except AgentFailed:
                self._fatal_session = host.recall(OptionKind.SESSION) if session.is_resuming else ""
                raise
            else:
                self.opened_at = process_clock_s()
                return session

    async def _start(self, host: Host) -> AcpSession:
        was_left_behind = self.is_running and not self.is_ready
        if self.session is not None:
            await host.end_agent()
        if not self._directory.refresh():
            raise AgentFailed(describe_missing(self._cwd))
        if was_left_behind and directory_id(self._cwd) == self._started_in:
            host.notify("A file that the sandbox protects was replaced, so the agent starts again.")
        elif was_left_behind:
            host.notify(f"{self._cwd} was replaced, so the agent starts again in the new directory.")
        self._started_in = directory_id(self._cwd)
        try:
            process = await self._head_start.take(self._spec, self._cwd)
        except StartError as error:
            hint = f"\nTo install it: {self._spec.install}" if self._spec.install else ""
            raise AgentFailed(f"{error}{hint}") from None
        env = [
            schema.EnvVariable(name=name, value=os.environ[name])
            for name in _MCP_SERVER_VARIABLES
            if name in os.environ
        ]
        servers = [
            schema.McpServerStdio(name="topicbus", command=program, args=list(self._mcp_command[1:]), env=env)
            for program in self._mcp_command[:1]
        ]
        self.session = AcpSession(process, host, self._cwd, servers, self._woke)
        return self.session


async def _ask_how_to_open(host: Host, cause: str) -> Opening:
    """Lets the user decide about a session that did not resume. Outside a turn, it raises `AgentFailed`."""
    title = "The agent could not resume its session."
    detail = f"{cause}\nYour prompt waits. A new session would not know the earlier conversation."
    answer = await host.ask(title, detail, [_TRY_AGAIN, _START_NEW], is_question=True)
    if answer is None:
        raise AgentFailed(f"{title} {cause}\nThe session is kept. Try again, or start another with /new.")
    return Opening.REPLACE if answer.option_id == _START_NEW.id else Opening.RESUME


async def _wait_for_files(session: AcpSession) -> None:
    if not session.client.in_turn:
        await session.client.content.wait_until_sent()
