"""Drives an ACP agent: started at the first prompt, kept between turns, and replaced after a failure."""

import asyncio
import contextlib
import json
import shlex
from pathlib import Path
from typing import cast

import acp
from acp import schema
from acp.client.connection import ClientSideConnection
from pydantic import ValidationError

from topicbus_follower.runners.acp_client import Client, Transcript
from topicbus_follower.runners.base import Host, Result, Turn
from topicbus_follower.runners.presets import AgentSpec
from topicbus_follower.runners.process import AgentProcess, StartError
from topicbus_protocol.items import Outcome
from topicbus_shared import BUILD
from topicbus_shared.text import plural
from topicbus_shared.waiting import alongside

_START_S = 120
_AUTH_ERRORS = (-32000, 401)
_CUT_SHORT = {
    "max_tokens": "The agent stopped at its limit of tokens.",
    "max_turn_requests": "The agent stopped at its limit of model requests.",
    "refusal": "The agent refused to go on.",
}

_Opened = schema.NewSessionResponse | schema.LoadSessionResponse | schema.ResumeSessionResponse


class _Agent:
    """One life of the agent's process."""

    def __init__(self, process: AgentProcess, host: Host) -> None:
        self.process = process
        self.client = Client(host)
        self.connection: ClientSideConnection = acp.connect_to_agent(
            cast(acp.Client, self.client), *process.pipes
        )
        self.session_id = ""

    async def watch(self) -> None:
        """Fails once the process is gone, since a tool that inherited its stdout would hide that."""
        await self.process.exited.wait()
        await asyncio.sleep(0.5)  # Its last reply may still be in the pipe.
        raise ConnectionError


class AcpRunner:
    def __init__(self, spec: AgentSpec, cwd: Path) -> None:
        self.label = spec.name
        self.description = shlex.join(spec.command)
        self.caution = spec.caution
        self._spec = spec
        self._cwd = cwd
        self._agent: _Agent | None = None
        self._died_resuming = False

    async def run(self, turn: Turn, host: Host) -> Result:
        if self._agent is not None and self._agent.process.exited.is_set():
            await host.end_agent()
        if self._agent is None:
            try:
                process = await AgentProcess.start(self._spec.command, self._cwd, self._spec.env)
            except StartError as error:
                hint = f"\nTo install it: {self._spec.install}" if self._spec.install else ""
                return Result(Outcome.FAILED, detail=f"{error}{hint}")
            self._agent = _Agent(process, host)
        result = await self._converse(self._agent, turn, host)
        if result.outcome is Outcome.FAILED:
            await host.end_agent()  # A new process sees a new login, and none of this one's trouble.
        return result

    async def cancel(self) -> bool:
        if self._agent is None or not self._agent.session_id:
            self._died_resuming = False  # If it is loading its session, that is not what ends it.
            return False
        with contextlib.suppress(ConnectionError):
            await self._agent.connection.cancel(session_id=self._agent.session_id)
        return True

    async def close(self) -> None:
        agent, self._agent = self._agent, None
        if agent is not None:
            agent.client.hush()
            await agent.process.stop()
            with contextlib.suppress(ConnectionError):
                await agent.connection.close()

    async def _converse(self, agent: _Agent, turn: Turn, host: Host) -> Result:
        transcript = Transcript()
        try:
            async with alongside(agent.watch()):
                if not agent.session_id:
                    async with asyncio.timeout(_START_S):
                        await self._open_session(agent, host)
                agent.client.begin_turn(transcript)
                prompt = schema.TextContentBlock(type="text", text=turn.text)
                response = await agent.connection.prompt(session_id=agent.session_id, prompt=[prompt])
            return await self._conclude(agent, transcript, response.stop_reason)
        except acp.RequestError as error:
            cause = self._explain(error)
        except ConnectionError:
            cause = f"The agent {await agent.process.obituary()}"
        except TimeoutError:
            cause = f"The agent did not start within {_START_S} s. Does it speak ACP?"
            cause += await agent.process.last_words()
        except ValidationError as error:
            problem = error.errors()[0]
            cause = (
                f"The agent's reply is not valid ACP: {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
            )
        finally:
            agent.client.end_turn()
        return Result(Outcome.FAILED, transcript.text, cause)

    async def _open_session(self, agent: _Agent, host: Host) -> None:
        hello = await agent.connection.initialize(
            protocol_version=acp.PROTOCOL_VERSION,
            client_info=schema.Implementation(name="topicbus", version=BUILD),
        )
        session_id = host.session()
        opened = await self._resume(agent, hello, session_id, host) if session_id else None
        if opened is None:
            opened = await agent.connection.new_session(cwd=str(self._cwd), mcp_servers=[])
            session_id = opened.session_id
            await host.save_session(session_id)
        await self._ask_first(agent, session_id, opened, host)
        agent.session_id = session_id

    async def _resume(
        self, agent: _Agent, hello: schema.InitializeResponse, session_id: str, host: Host
    ) -> _Opened | None:
        able = hello.agent_capabilities or schema.AgentCapabilities()
        # If the session killed the agent last time, it must not do so for ever.
        died, self._died_resuming = self._died_resuming, True
        opened: _Opened | None = None
        why = "it died while loading it" if died else "it cannot resume sessions"
        cwd = str(self._cwd)
        try:
            if not died and able.session_capabilities and able.session_capabilities.resume is not None:
                opened = await agent.connection.resume_session(session_id=session_id, cwd=cwd, mcp_servers=[])
            elif not died and able.load_session:
                opened = await agent.connection.load_session(session_id=session_id, cwd=cwd, mcp_servers=[])
                await agent.client.wait_for_quiet()
        except acp.RequestError as error:
            self._died_resuming = False
            if error.code in _AUTH_ERRORS:
                raise
            why = str(error)
        self._died_resuming = False
        if opened is None:
            host.notify(f"The agent starts a new session, without the earlier conversation ({why}).")
        return opened

    async def _ask_first(self, agent: _Agent, session_id: str, opened: _Opened, host: Host) -> None:
        mode = self._spec.ask_mode
        if mode is None or (opened.modes and opened.modes.current_mode_id == mode):
            return
        if opened.modes and any(offered.id == mode for offered in opened.modes.available_modes):
            await agent.connection.set_session_mode(session_id=session_id, mode_id=mode)
        else:
            host.notify(f"⚠️ This {self.label} offers no ask-first mode, so it may act without asking.")

    async def _conclude(self, agent: _Agent, transcript: Transcript, stop_reason: str) -> Result:
        text, remark = transcript.text, _CUT_SHORT.get(stop_reason, "")
        if stop_reason == "cancelled":
            return Result(Outcome.STOPPED, text, "The agent ended the turn early.")
        if text.strip():
            return Result(Outcome.ANSWERED, text, remark)
        if transcript.tools:
            ended = (
                f"The agent ended its turn after {plural(len(transcript.tools), 'tool call')}, with no text."
            )
            return Result(Outcome.ANSWERED, detail=remark or ended)
        cause = remark or "The agent ended its turn with no text and no tool call. Check its login and model."
        return Result(Outcome.FAILED, detail=cause + await agent.process.last_words())

    def _explain(self, error: acp.RequestError) -> str:
        said = str(error) + (f" {json.dumps(error.data, ensure_ascii=False)[:500]}" if error.data else "")
        if error.code in _AUTH_ERRORS:
            return f"The agent has no working credentials: {said}\n{self._spec.sign_in}"
        return f"The agent reported an error: {said}"
