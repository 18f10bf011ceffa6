"""Opens or resumes a session with a running ACP agent, and sets that session's model and mode."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema
from acp.client.connection import ClientSideConnection

from topicbus_follower.runners.acp_client import AcpClient
from topicbus_follower.runners.base import Host, OptionKind
from topicbus_follower.runners.dialects import dialect_of
from topicbus_follower.runners.presets import AgentSpec
from topicbus_follower.runners.process import AgentProcess
from topicbus_protocol.items import ListOrSetOption, Option
from topicbus_shared import BUILD
from topicbus_shared.base.errors import Rejected

AUTH_ERRORS = (-32000, 401)  # ACP's code for missing credentials, and HTTP's.

_OpenResponse = schema.NewSessionResponse | schema.LoadSessionResponse | schema.ResumeSessionResponse


class AcpSession:
    """Owns the connection to one agent process, and the one session that is open on it."""

    def __init__(
        self,
        process: AgentProcess,
        host: Host,
        cwd: Path,
        servers: Sequence[schema.McpServerStdio],
        woke: asyncio.Event,
    ) -> None:
        self.process = process
        self.client = AcpClient(host, woke)
        self.connection: ClientSideConnection = acp.connect_to_agent(
            cast(acp.Client, self.client),
            *process.pipes,
            use_unstable_protocol=True,  # For elicitation.
        )
        self.id = ""  # Empty until `open` has finished.
        self._default_model = ""  # The project's model that was last applied, so that each is tried once.
        self.is_resuming = False
        self.capabilities = schema.AgentCapabilities()
        self._host = host
        self._session_arguments: dict[str, Any] = {"cwd": str(cwd), "mcp_servers": list(servers)}

    @property
    def is_open(self) -> bool:
        return bool(self.id)

    async def raise_on_exit(self) -> None:
        """Raises `ConnectionError` once the agent exits. A tool may keep its stdout open, hiding the exit."""
        await self.process.exited.wait()
        await asyncio.sleep(0.5)  # Its last reply may still be in the pipe.
        raise ConnectionError

    async def open(self, spec: AgentSpec, *, may_resume: bool) -> None:
        """Resumes the stored session or starts a new one, then restores the stored model and mode."""
        forms = schema.ElicitationCapabilities(form=schema.ElicitationFormCapabilities())
        initialized = await self.connection.initialize(
            protocol_version=acp.PROTOCOL_VERSION,
            client_capabilities=schema.ClientCapabilities(elicitation=forms),
            client_info=schema.Implementation(name="topicbus", version=BUILD),
        )
        ask_mode = spec.ask_mode
        self.client.dialect = dialect_of(initialized.agent_info.name if initialized.agent_info else "")
        self.capabilities = initialized.agent_capabilities or self.capabilities
        session_id = self._host.recall(OptionKind.SESSION)
        opened = await self._resume(session_id, may_resume) if session_id else None
        if opened is None:
            opened = await self.connection.new_session(**self._session_arguments)
            session_id = opened.session_id
            await self._host.remember(OptionKind.SESSION, session_id)
        self.client.settings.modes, self.client.settings.config_options = (
            opened.modes,
            list(opened.config_options or ()),
        )
        # Agents forget the model and the mode when they load a session, so both are set each time.
        for kind in (OptionKind.MODEL, OptionKind.MODE):
            chosen = self._host.recall(kind)
            if chosen and await self.set_option(session_id, kind, chosen):
                continue
            if chosen:
                self._host.notify(
                    f"The agent no longer offers the {kind} {chosen}. Choose again with /{kind}."
                )
            if kind == OptionKind.MODE and ask_mode and not await self.set_option(session_id, kind, ask_mode):
                self._host.notify("⚠️ This agent offers no ask-first mode, so it may act without asking.")
        self.id = session_id

    async def apply_default_model(self) -> None:
        """Sets the project's model, unless the user has chosen one for this workspace."""
        wanted = self._host.default_model()
        if wanted and wanted != self._default_model and not self._host.recall(OptionKind.MODEL):
            self._default_model = wanted
            if not await self.set_option(
                self.id, OptionKind.MODEL, self.resolve_name(OptionKind.MODEL, wanted)
            ):
                self._host.notify(
                    f"The agent does not offer the project's model, {wanted}. /model lists what it does."
                )

    async def list_or_set_option(self, request: ListOrSetOption) -> tuple[str, list[Option]]:
        if request.what == OptionKind.SESSION:  # The user's choice comes as a `ReplaceSession`.
            return self.id, await self.list_sessions()
        # The model, the mode, or any other name that the leader sends and the agent may offer.
        if request.value is not None:
            value = self.resolve_name(request.what, request.value)
            if not await self.set_option(self.id, request.what, value):
                raise Rejected(
                    f"The agent offers no {request.what} {value}. /{request.what} lists what it does."
                )
            await self._host.remember(request.what, value)
        return self.list_option(request.what)

    def resolve_name(self, kind: str, name: str) -> str:
        """Finds the id of the value with this display name. Any other name is taken to be an id."""
        _, options = self.list_option(kind)
        return next((option.id for option in options if name.lower() == option.name.lower()), name)

    def list_option(self, kind: str) -> tuple[str, list[Option]]:
        """Reads an agent option, such as the model. Returns its current value, and those on offer."""
        if kind == OptionKind.MODE and (modes := self.client.settings.modes):
            return modes.current_mode_id, [Option(mode.id, mode.name) for mode in modes.available_modes]
        if (select := self._find_select(kind)) is None:
            return "", []
        groups = [
            entry.options if isinstance(entry, schema.SessionConfigSelectGroup) else [entry]
            for entry in select.options
        ]
        return select.current_value, [Option(entry.value, entry.name) for group in groups for entry in group]

    async def set_option(self, session_id: str, kind: str, value: str) -> bool:
        """Sets an agent option. Returns False if the agent does not offer this value."""
        current, options = self.list_option(kind)
        if value == current or value not in [option.id for option in options]:
            return value == current
        if kind == OptionKind.MODE and (modes := self.client.settings.modes):
            await self.connection.set_session_mode(session_id=session_id, mode_id=value)
            modes.current_mode_id = value
        elif select := self._find_select(kind):
            reply = await self.connection.set_config_option(
                config_id=select.id, session_id=session_id, value=value
            )
            self.client.settings.config_options = list(reply.config_options)
        return True

    async def list_sessions(self) -> list[Option]:
        """Lists the agent's ten latest sessions in this directory. Not every agent can."""
        if not self.capabilities.session_capabilities or self.capabilities.session_capabilities.list is None:
            return []
        listed = (await self.connection.list_sessions(cwd=self._session_arguments["cwd"])).sessions
        listed.sort(key=lambda session: session.updated_at or "", reverse=True)
        return [
            Option(
                session.session_id, f"{(session.updated_at or '')[:10]} {session.title or session.session_id}"
            )
            for session in listed[:10]
        ]

    def _find_select(self, kind: str) -> schema.SessionConfigOptionSelect | None:
        """Finds the agent's config option with this id or category, if it is a choice from a list."""
        selects = [
            option
            for option in self.client.settings.config_options
            if isinstance(option, schema.SessionConfigOptionSelect)
        ]
        return next((select for select in selects if kind in (select.id, select.category)), None)

    async def _resume(self, session_id: str, may_resume: bool) -> _OpenResponse | None:
        """Resumes a session. If the agent cannot, this tells the user why and returns None."""
        opened: _OpenResponse | None = None
        cause = "it cannot resume sessions" if may_resume else "it died while loading it"
        self.is_resuming = True
        try:
            if (
                may_resume
                and self.capabilities.session_capabilities
                and self.capabilities.session_capabilities.resume is not None
            ):
                opened = await self.connection.resume_session(
                    session_id=session_id, **self._session_arguments
                )
            elif may_resume and self.capabilities.load_session:
                opened = await self.connection.load_session(session_id=session_id, **self._session_arguments)
                await self.client.wait_for_quiet()
        except acp.RequestError as error:
            if error.code in AUTH_ERRORS:
                raise
            cause = str(error)
        self.is_resuming = False
        if opened is None:
            self._host.notify(f"The agent starts a new session, without the earlier conversation ({cause}).")
        return opened
