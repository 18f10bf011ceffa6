"""One life of an ACP agent's process: its connection, its session, and that session's model and mode."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema
from acp.client.connection import ClientSideConnection

from topicbus_follower.runners.acp_client import Client
from topicbus_follower.runners.base import Host
from topicbus_follower.runners.process import AgentProcess
from topicbus_protocol.items import Option
from topicbus_shared import BUILD

AUTH_ERRORS = (-32000, 401)

_Opened = schema.NewSessionResponse | schema.LoadSessionResponse | schema.ResumeSessionResponse


class Session:
    def __init__(
        self, process: AgentProcess, host: Host, cwd: Path, servers: Sequence[schema.McpServerStdio]
    ) -> None:
        self.process = process
        self.client = Client(host)
        self.connection: ClientSideConnection = acp.connect_to_agent(
            cast(acp.Client, self.client),
            *process.pipes,
            use_unstable_protocol=True,  # For elicitation.
        )
        self.id = ""  # Until it is open.
        self._default_model = ""  # The last that was tried.
        self.is_resuming = False
        self.able = schema.AgentCapabilities()
        self._host = host
        self._where: dict[str, Any] = {"cwd": str(cwd), "mcp_servers": list(servers)}

    async def watch(self) -> None:
        """Fails once the process is gone, since a tool that inherited its stdout would hide that."""
        await self.process.exited.wait()
        await asyncio.sleep(0.5)  # Its last reply may still be in the pipe.
        raise ConnectionError

    async def open(self, ask_mode: str | None, *, may_resume: bool) -> None:
        forms = schema.ElicitationCapabilities(form=schema.ElicitationFormCapabilities())
        hello = await self.connection.initialize(
            protocol_version=acp.PROTOCOL_VERSION,
            client_capabilities=schema.ClientCapabilities(elicitation=forms),
            client_info=schema.Implementation(name="topicbus", version=BUILD),
        )
        self.able = hello.agent_capabilities or self.able
        session_id = self._host.recall("session")
        opened = await self._resume(session_id, may_resume) if session_id else None
        if opened is None:
            opened = await self.connection.new_session(**self._where)
            session_id = opened.session_id
            await self._host.remember("session", session_id)
        self.client.modes, self.client.config_options = opened.modes, list(opened.config_options or ())
        # Agents forget these on a load, so they are set each time.
        for what in ("model", "mode"):
            chosen = self._host.recall(what)
            if chosen and await self.set(session_id, what, chosen):
                continue
            if chosen:
                self._host.notify(
                    f"The agent no longer offers the {what} {chosen}. Choose again with /{what}."
                )
            if what == "mode" and ask_mode and not await self.set(session_id, what, ask_mode):
                self._host.notify("⚠️ This agent offers no ask-first mode, so it may act without asking.")
        self.id = session_id

    async def follow_default_model(self) -> None:
        wanted = self._host.default_model()
        if wanted and wanted != self._default_model and not self._host.recall("model"):
            self._default_model = wanted
            if not await self.set(self.id, "model", self.named("model", wanted)):
                self._host.notify(
                    f"The agent does not offer the project's model, {wanted}. /model lists what it does."
                )

    def named(self, what: str, said: str) -> str:
        """The value that a user means by a name."""
        return next((each.id for each in self.offers(what)[1] if said.lower() == each.name.lower()), said)

    def offers(self, what: str) -> tuple[str, list[Option]]:
        """The current model or mode, and all that there are."""
        if what == "mode" and (modes := self.client.modes):
            return modes.current_mode_id, [Option(mode.id, mode.name) for mode in modes.available_modes]
        if (select := self._select(what)) is None:
            return "", []
        groups = [
            each.options if isinstance(each, schema.SessionConfigSelectGroup) else [each]
            for each in select.options
        ]
        return select.current_value, [Option(each.value, each.name) for group in groups for each in group]

    async def set(self, session_id: str, what: str, value: str) -> bool:
        """Returns whether the agent offers it."""
        current, options = self.offers(what)
        if value == current or value not in [option.id for option in options]:
            return value == current
        if what == "mode" and (modes := self.client.modes):
            await self.connection.set_session_mode(session_id=session_id, mode_id=value)
            modes.current_mode_id = value
        elif select := self._select(what):
            reply = await self.connection.set_config_option(
                config_id=select.id, session_id=session_id, value=value
            )
            self.client.config_options = list(reply.config_options)
        return True

    async def earlier_sessions(self) -> list[Option]:
        if not self.able.session_capabilities or self.able.session_capabilities.list is None:
            return []
        listed = (await self.connection.list_sessions(cwd=self._where["cwd"])).sessions
        listed.sort(key=lambda each: each.updated_at or "", reverse=True)
        return [
            Option(each.session_id, f"{(each.updated_at or '')[:10]} {each.title or each.session_id}")
            for each in listed[:10]
        ]

    def _select(self, what: str) -> schema.SessionConfigOptionSelect | None:
        selects = [
            each for each in self.client.config_options if isinstance(each, schema.SessionConfigOptionSelect)
        ]
        return next((each for each in selects if what in (each.id, each.category)), None)

    async def _resume(self, session_id: str, may_resume: bool) -> _Opened | None:
        opened: _Opened | None = None
        why = "it cannot resume sessions" if may_resume else "it died while loading it"
        self.is_resuming = True
        try:
            if (
                may_resume
                and self.able.session_capabilities
                and self.able.session_capabilities.resume is not None
            ):
                opened = await self.connection.resume_session(session_id=session_id, **self._where)
            elif may_resume and self.able.load_session:
                opened = await self.connection.load_session(session_id=session_id, **self._where)
                await self.client.wait_for_quiet()
        except acp.RequestError as error:
            if error.code in AUTH_ERRORS:
                raise
            why = str(error)
        self.is_resuming = False
        if opened is None:
            self._host.notify(f"The agent starts a new session, without the earlier conversation ({why}).")
        return opened
