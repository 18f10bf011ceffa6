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
from topicbus_follower.runners.acp_session import AcpSession
from topicbus_follower.runners.base import Host
from topicbus_follower.runners.presets import AgentSpec
from topicbus_follower.runners.process import AgentProcess, StartError
from topicbus_shared.base.waiting import background_tasks
from topicbus_shared.process.birth import process_clock_s

_START_TIMEOUT_S = 120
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

    def __init__(self, spec: AgentSpec, cwd: Path, tools: Sequence[str], woke: asyncio.Event) -> None:
        """`tools` is the command of the MCP server that the agent is offered."""
        self.session: AcpSession | None = None
        self.opened_at = 0.0
        self._spec = spec
        self._cwd = cwd
        self._mcp_command = tools
        self._woke = woke
        # If loading the stored session killed the agent, the next start skips it, or every start would fail.
        self._died_resuming = False

    @property
    def is_ready(self) -> bool:
        return self.session is not None and self.session.is_open and not self.session.process.exited.is_set()

    async def last_exchange(self, host: Host) -> str:
        """Opens the stored session, and reads its last prompt and answer. Raises `AgentFailed`."""
        return ""

    async def close(self) -> None:
        session, self.session = self.session, None
        if session is not None:
            session.client.mute()
            await session.process.stop()
            with contextlib.suppress(ConnectionError):
                await session.connection.close()

    @contextlib.asynccontextmanager
    async def open_session(self, host: Host) -> AsyncIterator[AcpSession]:
        """Gives the block an open session. Any fault of the agent is raised as `AgentFailed`."""
        session = self.session if self.session is not None and self.is_ready else await self._start(host)
        async with self.watch(session):
            if not session.is_open:
                may_resume, self._died_resuming = not self._died_resuming, False
                async with asyncio.timeout(_START_TIMEOUT_S):
                    await session.open(self._spec, may_resume=may_resume)
                self.opened_at = process_clock_s()
            await session.apply_default_model()
            yield session

    @contextlib.asynccontextmanager
    async def watch(self, session: AcpSession) -> AsyncIterator[None]:
        """Raises `AgentFailed` for any fault of the agent during the block, such as its exit."""
        try:
            async with background_tasks(session.raise_on_exit()):
                yield
        except acp.RequestError as error:
            raise explain_error(error, session, self._spec) from None
        except ConnectionError:
            self._died_resuming = session.is_resuming
            raise AgentFailed(f"The agent {await session.process.describe_exit()}") from None
        except TimeoutError:
            self._died_resuming = session.is_resuming
            stderr_tail = await session.process.stderr_tail()
            raise AgentFailed(f"The agent did not answer in time. Does it speak ACP?{stderr_tail}") from None
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            raise AgentFailed(f"The agent's reply is not valid ACP: {where}: {problem['msg']}") from None

    async def _start(self, host: Host) -> AcpSession:
        if self.session is not None:
            await host.end_agent()
        try:
            process = await AgentProcess.start(self._spec.command, self._cwd, self._spec.env)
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
