"""Drives an ACP agent: started when it is first needed, kept between turns, and replaced after a failure."""

import asyncio
import base64
import contextlib
import json
import os
import shlex
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

import acp
from acp import schema
from msgspec.structs import replace
from pydantic import ValidationError

from topicbus_follower.runners.acp_client import Transcript
from topicbus_follower.runners.acp_session import AUTH_ERRORS, Session
from topicbus_follower.runners.base import Host, Result, Runner, Task
from topicbus_follower.runners.presets import AgentSpec
from topicbus_follower.runners.process import AgentProcess, StartError
from topicbus_protocol.items import ApprovalAnswer, ListOrSetOption, Option, TurnOutcome
from topicbus_protocol.messages import Progress
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import plural
from topicbus_shared.base.waiting import alongside

_START_S = 120
_TUNE_S = 30
_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_MAX_IMAGE_BYTES = 3_500_000  # Models refuse larger ones. The agent still gets the path.
_PASSED_TO_TOOLS = (
    "TOPICBUS_HOME",
    "TOPICBUS_PROFILE",
    "TOPICBUS_WORKSPACE",
    "TOPICBUS_WORKSPACE_DIR",
    "TOPICBUS_RUN",
    "XDG_STATE_HOME",
    "HOME",
)
_CUT_SHORT = {
    "max_tokens": "The agent stopped at its limit of tokens.",
    "max_turn_requests": "The agent stopped at its limit of model requests.",
    "refusal": "The agent refused to go on.",
}


class _Failed(Exception):
    """The agent did not do what it was asked. The message is for the user."""


class AcpRunner(Runner):
    def __init__(self, spec: AgentSpec, cwd: Path, tools: Sequence[str]) -> None:
        """`tools` is the command of the MCP server that the agent is offered."""
        self.label = spec.name
        self.description = shlex.join(spec.command)
        self.caution = spec.caution
        self._spec = spec
        self._cwd = cwd
        self._tools = tools
        self._session: Session | None = None
        self._transcript = Transcript()
        self._died_resuming = False  # If the session killed the agent, it must not do so for ever.

    @property
    def is_ready(self) -> bool:
        return (
            self._session is not None and bool(self._session.id) and not self._session.process.exited.is_set()
        )

    async def run(self, task: Task, host: Host) -> Result:
        self._transcript = transcript = Transcript()
        try:
            async with self._talking(host) as session:
                session.client.begin_turn(transcript)
                try:
                    response = await session.connection.prompt(
                        session_id=session.id, prompt=_blocks(task, session)
                    )
                finally:
                    session.client.end_turn()
            result = await _conclude(session, transcript, response.stop_reason)
            result = replace(
                result, tokens=response.usage.total_tokens if response.usage else 0, cost=transcript.cost
            )
        except _Failed as failure:
            result = Result(TurnOutcome.FAILED, transcript.text, str(failure))
        self._transcript = Transcript()
        if result.outcome is TurnOutcome.FAILED:
            await host.end_agent()  # A new process sees a new login, and none of this one's trouble.
        return result

    def progress(self, prompt_id: str) -> Progress:
        return self._transcript.progress(prompt_id)

    def take_said(self) -> str:
        return self._transcript.text

    async def tune(self, wish: ListOrSetOption, host: Host) -> tuple[str, list[Option]]:
        try:
            async with self._talking(host) as session, asyncio.timeout(_TUNE_S):
                if wish.what == "session":
                    return session.id, await session.earlier_sessions()
                if wish.value is not None:
                    value = session.named(wish.what, wish.value)
                    if not await session.set(session.id, wish.what, value):
                        raise Rejected(
                            f"The agent offers no {wish.what} {value}. /{wish.what} lists what it does."
                        )
                    await host.remember(wish.what, value)
                return session.offers(wish.what)
        except _Failed as failure:
            raise Rejected(str(failure)) from None

    async def cancel(self) -> bool:
        if self._session is None or not self._session.client.in_turn:
            return False
        with contextlib.suppress(ConnectionError):
            await self._session.connection.cancel(session_id=self._session.id)
        return True

    async def close(self) -> None:
        session, self._session = self._session, None
        self._transcript = Transcript()
        if session is not None:
            session.client.hush()
            await session.process.stop()
            with contextlib.suppress(ConnectionError):
                await session.connection.close()

    @contextlib.asynccontextmanager
    async def _talking(self, host: Host) -> AsyncIterator[Session]:
        """An open session. Whatever goes wrong with the agent in the block is raised as `_Failed`."""
        session = self._session if self._session is not None and self.is_ready else await self._start(host)
        try:
            async with alongside(session.watch()):
                if not session.id:
                    may_resume, self._died_resuming = not self._died_resuming, False
                    async with asyncio.timeout(_START_S):
                        await session.open(self._spec.ask_mode, may_resume=may_resume)
                await session.follow_default_model()
                yield session
        except acp.RequestError as error:
            raise _Failed(self._explain(error)) from None
        except ConnectionError:
            self._died_resuming = session.is_resuming
            raise _Failed(f"The agent {await session.process.obituary()}") from None
        except TimeoutError:
            self._died_resuming = session.is_resuming
            last_words = await session.process.last_words()
            raise _Failed(f"The agent did not answer in time. Does it speak ACP?{last_words}") from None
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            raise _Failed(f"The agent's reply is not valid ACP: {where}: {problem['msg']}") from None

    async def _start(self, host: Host) -> Session:
        if self._session is not None:
            transcript = self._transcript
            await host.end_agent()
            self._transcript = transcript
        try:
            process = await AgentProcess.start(self._spec.command, self._cwd, self._spec.env)
        except StartError as error:
            hint = f"\nTo install it: {self._spec.install}" if self._spec.install else ""
            raise _Failed(f"{error}{hint}") from None
        # Some agents give their MCP servers none of their own environment.
        env = [
            schema.EnvVariable(name=name, value=os.environ[name])
            for name in _PASSED_TO_TOOLS
            if name in os.environ
        ]
        servers = [
            schema.McpServerStdio(name="topicbus", command=program, args=list(self._tools[1:]), env=env)
            for program in self._tools[:1]
        ]
        self._session = Session(process, host, self._cwd, servers)
        return self._session

    def _explain(self, error: acp.RequestError) -> str:
        said = str(error) + (f" {json.dumps(error.data, ensure_ascii=False)[:500]}" if error.data else "")
        if error.code in AUTH_ERRORS:
            return f"The agent has no working credentials: {said}\n{self._spec.sign_in}"
        return f"The agent reported an error: {said}"


async def try_agent(spec: AgentSpec, cwd: Path) -> None:
    """Opens a session and sends no prompt. Raises `Rejected` with the reason if that fails."""
    runner = AcpRunner(spec, cwd, ())
    try:
        async with asyncio.timeout(_TUNE_S):
            await runner.tune(ListOrSetOption("model"), _Nobody())
    except TimeoutError:
        raise Rejected("The agent did not answer in time. Does it speak ACP?") from None
    finally:
        await runner.close()


class _Nobody:
    """The host of an agent that is only being tried: it remembers nothing, and there is no user to ask."""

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


def _blocks(task: Task, session: Session) -> list[Any]:
    blocks: list[Any] = [schema.TextContentBlock(type="text", text=task.text)]
    if session.able.prompt_capabilities and session.able.prompt_capabilities.image:
        for file in task.files:
            if file.mime in _IMAGES and file.path.is_file() and file.path.stat().st_size <= _MAX_IMAGE_BYTES:
                data = base64.b64encode(file.path.read_bytes()).decode()
                blocks.append(schema.ImageContentBlock(type="image", data=data, mime_type=file.mime))
    return blocks


async def _conclude(session: Session, transcript: Transcript, stop_reason: str) -> Result:
    text, remark = transcript.text, _CUT_SHORT.get(stop_reason, "")
    if stop_reason == "cancelled":
        return Result(TurnOutcome.STOPPED, text, "The agent ended the turn early.")
    if text.strip():
        return Result(TurnOutcome.ANSWERED, text, remark)
    if transcript.tools:
        ended = f"The agent ended its turn after {plural(len(transcript.tools), 'tool call')}, with no text."
        return Result(TurnOutcome.ANSWERED, detail=remark or ended)
    cause = remark or "The agent ended its turn with no text and no tool call. Check its login and model."
    return Result(TurnOutcome.FAILED, detail=cause + await session.process.last_words())
