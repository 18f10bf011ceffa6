"""Opens or resumes a session with a running ACP agent, and sets that session's options."""

import asyncio
import contextlib
import os
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any, cast

import acp
import msgspec
from acp import schema
from acp.client.connection import ClientSideConnection
from acp.connection import StreamEvent

from topicbus_follower.runners.acp_client import AcpClient
from topicbus_follower.runners.acp_errors import in_words
from topicbus_follower.runners.acp_replay import LastExchange
from topicbus_follower.runners.acp_session_list import list_sessions, read_sessions
from topicbus_follower.runners.acp_settings import PLAN_TOGGLE, STORED_KINDS, UNUSED_SESSION_KEY, LegacyModels
from topicbus_follower.runners.acp_tail import TailRecorder
from topicbus_follower.runners.acp_transport import AcpTransport
from topicbus_follower.runners.acp_usage import UsageMeter
from topicbus_follower.runners.base import Host, OptionKind
from topicbus_follower.runners.dialects import dialect_of
from topicbus_follower.runners.presets import AgentSpec
from topicbus_follower.runners.process import AgentProcess
from topicbus_protocol.items import ListOrSetOption, Option
from topicbus_shared import BUILD
from topicbus_shared.base.errors import Rejected

AUTH_ERRORS = (-32000, 401)  # ACP's code for missing credentials, and HTTP's.
_INVALID_REQUEST = -32600
_NOT_FOUND = -32002
_MAX_LISTED = 20

_OpenResponse = schema.NewSessionResponse | schema.LoadSessionResponse | schema.ResumeSessionResponse


class Opening(Enum):
    """What to do with the stored session."""

    RESUME = auto()
    REPLAY = auto()  # Resume it, and read its last exchange.
    REPLACE = auto()


class CannotResume(Exception):
    """The stored session could not be resumed, but may still exist. The message is the cause."""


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
        self.tail = TailRecorder()
        self.meter = UsageMeter(host)
        self.client = AcpClient(host, woke, process.stop_reading)
        self.transport = AcpTransport(process)
        process.on_passed_limit = self.client.wake  # Between turns, a self-started turn fails with the cause.
        self.connection: ClientSideConnection = acp.connect_to_agent(
            cast(acp.Client, self.client),
            self.transport,
            use_unstable_protocol=True,  # For elicitation.
            observers=[
                self.tail.observe,
                self.meter.observe,
                self.client.observe,
                self._note_legacy_models,
                self._note_conversation_id,
            ],
        )
        self.id = ""  # The id in requests to this process. It is empty until `open` has finished.
        self.last_exchange = ""  # Only after `Opening.REPLAY`.
        self._starting_model = ""  # From this machine's options. It outranks the leader's project's model.
        self._default_model = ""  # The one of those two that was last applied, so that each is tried once.
        self.is_resuming = False
        self.offers_steering = False
        self.capabilities = schema.AgentCapabilities()
        self._host = host
        self._cwd = cwd
        self._settings = self.client.settings
        self._session_arguments: dict[str, Any] = {"cwd": str(cwd), "mcp_servers": list(servers)}

    @property
    def is_open(self) -> bool:
        return bool(self.id)

    @property
    def _can_list(self) -> bool:
        abilities = self.capabilities.session_capabilities
        return abilities is not None and abilities.list is not None

    async def raise_on_exit(self) -> None:
        """Raises `ConnectionError` once the agent exits or passes a limit. A tool may hold its stdout."""
        await self.process.is_finished.wait()
        if not self.process.passed_limit:
            await asyncio.sleep(0.5)  # Its last reply may still be in the pipe.
        raise ConnectionError

    async def open(self, spec: AgentSpec, opening: Opening) -> None:
        """Resumes the stored session or starts a new one, then restores the stored options.

        Raises `CannotResume` rather than give up a conversation that may still exist.
        """
        forms = schema.ElicitationCapabilities(form=schema.ElicitationFormCapabilities())
        # Without this, Claude and Codex write their warnings into the answer.
        notices = schema.ClientSessionCapabilities(notices=schema.NoticeCapabilities())
        initialized = await self.connection.initialize(
            protocol_version=acp.PROTOCOL_VERSION,
            client_capabilities=schema.ClientCapabilities(elicitation=forms, session=notices),
            client_info=schema.Implementation(name="topicbus", version=BUILD),
        )
        if initialized.protocol_version != acp.PROTOCOL_VERSION:
            await self.connection.close()
            raise acp.RequestError(
                _INVALID_REQUEST,
                f"It speaks version {initialized.protocol_version} of ACP, and topicbus speaks only "
                f"version {acp.PROTOCOL_VERSION}.",
            )
        self.client.dialect = dialect_of(initialized.agent_info.name if initialized.agent_info else "")
        self.capabilities = initialized.agent_capabilities or self.capabilities
        match initialized.field_meta:
            case {"steering": {"supported": True}}:
                self.offers_steering = True
            case _:
                pass
        self._session_arguments |= self.client.dialect.session_meta()
        stored_id = "" if opening is Opening.REPLACE else self._host.recall(OptionKind.SESSION)
        env = {**os.environ, **spec.env}
        try:
            session_id, opened = await self._resume_or_start(stored_id, opening)
        except acp.RequestError as error:
            # Only after a refusal, so that a sign-in that works is never replaced.
            if error.code not in AUTH_ERRORS:
                raise
            if not (method := self.client.dialect.api_key_method(self._cwd, env)):
                raise
            await self.connection.authenticate(method_id=method)
            session_id, opened = await self._resume_or_start(stored_id, opening)
        await self.meter.open(self.client.dialect, session_id, env, is_resumed=session_id == stored_id)
        self._settings.modes, self._settings.config_options = opened.modes, list(opened.config_options or ())
        self._starting_model = spec.starting_model
        await self._restore_options(session_id, stored_id, spec)
        self.id = self._settings.session_id = session_id

    async def apply_default_model(self) -> None:
        """Sets the starting model or the project's, unless the user has chosen one for this workspace."""
        await self._apply_default_model(self.id)

    async def list_or_set_option(self, request: ListOrSetOption) -> tuple[str, list[Option]]:
        if request.what == OptionKind.SESSION:  # The user's choice comes as a `ReplaceSession`.
            listed = await list_sessions(self.connection, str(self._cwd)) if self._can_list else []
            return self._settings.session_id, listed
        # The model, the effort, the mode, or any other name that the leader sends and the agent may offer.
        kind = request.what
        if request.value is not None:
            value, before = self._resolve_name(kind, request.value), self._settings.snapshot()
            if not await self._set_option(self.id, kind, value):
                raise Rejected(f"The agent offers no {kind} {value}. /{kind} lists what it does.")
            await self._settings.remember_choice(kind, before)
        return self._settings.current(kind), self._settings.offered(kind)

    @property
    def _wanted_model(self) -> str:
        return self._starting_model or self._host.default_model()

    async def _apply_default_model(self, session_id: str) -> None:
        wanted = self._wanted_model
        if wanted and wanted != self._default_model and not self._host.recall(OptionKind.MODEL):
            self._default_model = wanted
            kind = OptionKind.MODEL
            if not await self._restore(session_id, kind, self._resolve_name(kind, wanted)):
                whose = "the starting" if self._starting_model else "the project's"
                self._host.notify(self._describe_lack(kind, f"{whose} model, {wanted}"))

    async def _apply_first_mode(self, session_id: str, spec: AgentSpec) -> None:
        """Sets the starting mode, or else the ask-first one. The user is told if neither is what holds."""
        kind = OptionKind.MODE
        wanted = spec.starting_mode and self._resolve_name(kind, spec.starting_mode)
        # An agent may take a mode and then announce another.
        if (
            wanted
            and await self._restore(session_id, kind, wanted)
            and self._settings.current(kind) == wanted
        ):
            return
        asks_first = bool(spec.ask_mode and await self._set_option(session_id, kind, spec.ask_mode))
        if wanted:
            lack = self._describe_lack(kind, f"the starting mode, {spec.starting_mode}")
            self._host.notify(lack if asks_first else f"⚠️ {lack} It may act without asking.")
        elif spec.ask_mode and not asks_first:
            self._host.notify("⚠️ This agent offers no ask-first mode, so it may act without asking.")

    def _describe_lack(self, kind: str, what: str) -> str:
        """Says that the agent lacks `what`, which value holds in its place, and which there are."""
        offered, current = self._settings.offered(kind), self._settings.current(kind)
        if not offered:
            return f"The agent does not offer {what}: it has no {kind} to choose."
        names = {
            option.id: option.id
            if option.id.lower() == option.name.lower()
            else f"{option.name} ({option.id})"
            for option in offered
        }
        in_force = f", so its {kind} is {names.get(current, current)}" if current else ""
        listed = ", ".join([*names.values()][:_MAX_LISTED]) + " and more" * (len(names) > _MAX_LISTED)
        return f"The agent does not offer {what}{in_force}. /{kind} chooses from: {listed}."

    def _resolve_name(self, kind: str, name: str) -> str:
        """Finds the id of the value with this display name or id, in any case. Any other name is kept."""
        options = self._settings.offered(kind)
        matches = [option.id for option in options if option.name.lower() == name.lower()]
        matches += [option.id for option in options if option.id == name]
        matches += [option.id for option in options if option.id.lower() == name.lower()]
        return next(iter(matches), name)

    async def _set_option(self, session_id: str, kind: str, value: str) -> bool:
        """Sets an agent option. Returns False if the agent does not offer this value.

        A value that seems to be in force is sent too, since the agent may have changed it unannounced.
        """
        settings = self._settings
        if value not in [option.id for option in settings.offered(kind)]:
            return bool(value) and value == settings.current(kind)
        with settings.setting(kind, value):
            if kind == OptionKind.MODE and settings.modes:
                await self.connection.set_session_mode(session_id=session_id, mode_id=value)
            elif select := settings.find_select(kind):
                reply = await self.connection.set_config_option(
                    config_id=select.id, session_id=session_id, value=value
                )
                settings.note_config_options(list(reply.config_options))
            elif settings.legacy_models:
                # The SDK has dropped this method, and has no public way to send one that it does not know.
                await self.connection._conn.send_request(
                    "session/set_model", {"sessionId": session_id, "modelId": value}
                )
                settings.legacy_models.current = value
        return True

    async def _restore_options(self, session_id: str, stored_id: str, spec: AgentSpec) -> None:
        """Sets each stored option, since agents forget them when they load a session."""
        for kind in STORED_KINDS:
            # Codex forgets a session in which /plan was the only prompt, but the user still expects a plan.
            own_change = self._settings.recall_own_change(
                stored_id if kind == PLAN_TOGGLE else session_id, kind
            )
            if own_change and await self._restore(session_id, kind, own_change):
                self._settings.keep_own_change(session_id, kind, own_change)
                if kind == OptionKind.MODEL:  # The default model came before this change.
                    self._default_model = self._wanted_model
                continue
            chosen = self._host.recall(kind)
            if chosen and await self._restore(session_id, kind, chosen):
                continue
            if chosen:
                self._host.notify(
                    f"The agent no longer offers the {kind} {chosen}. Choose again with /{kind}."
                )
            if kind == OptionKind.MODEL:  # Now, since a later change of model could reset the effort.
                await self._apply_default_model(session_id)
            if kind == OptionKind.MODE:
                await self._apply_first_mode(session_id, spec)

    async def _restore(self, session_id: str, kind: str, value: str) -> bool:
        """Sets a stored value. Returns False if the agent refuses it, which must not fail every start."""
        try:
            return await self._set_option(session_id, kind, value)
        except acp.RequestError as error:
            if error.code in AUTH_ERRORS:
                raise
            return value == self._settings.current(kind)

    def _note_legacy_models(self, event: StreamEvent) -> None:
        """Reads `models` from the raw reply that opens a session."""
        match event.message:
            case {"result": {"models": models}} if not self.is_open:
                with contextlib.suppress(msgspec.ValidationError):
                    self._settings.legacy_models = msgspec.convert(models, LegacyModels)
            case _:
                pass

    def _note_conversation_id(self, event: StreamEvent) -> None:
        if session_id := self.client.dialect.conversation_id(event.message):
            self._settings.move_to(session_id)

    async def _resume_or_start(self, stored_id: str, opening: Opening) -> tuple[str, _OpenResponse]:
        if stored_id and (resumed := await self._resume(stored_id, opening)) is not None:
            return stored_id, resumed
        started = await self.connection.new_session(**self._session_arguments)
        await asyncio.gather(
            *(
                self._host.remember(key, started.session_id)
                for key in (OptionKind.SESSION, UNUSED_SESSION_KEY)
            )
        )
        return started.session_id, started

    async def _resume(self, session_id: str, opening: Opening) -> _OpenResponse | None:
        """Resumes a session. If it is gone for good, this tells the user so and returns None."""
        abilities = self.capabilities.session_capabilities
        can_resume = abilities is not None and abilities.resume is not None
        opened: _OpenResponse | None = None
        cause = "it cannot resume sessions"
        self.is_resuming = True
        try:
            if self.capabilities.load_session and (opening is Opening.REPLAY or not can_resume):
                opened = await self._load(session_id, opening)
            elif can_resume:
                opened = await self.connection.resume_session(
                    session_id=session_id, **self._session_arguments
                )
        except acp.RequestError as error:
            self.is_resuming = False
            if error.code in AUTH_ERRORS:
                raise
            if not await self._has_nothing_to_resume(session_id, error):
                raise CannotResume(in_words(str(error), error.data)) from None
            cause = str(error) if error.code == _NOT_FOUND else "it has no record of one"
        self.is_resuming = False
        if opened is None and session_id != self._host.recall(UNUSED_SESSION_KEY):  # Else nothing is lost.
            self._host.notify(f"The agent starts a new session, without the earlier conversation ({cause}).")
        return opened

    async def _load(self, session_id: str, opening: Opening) -> schema.LoadSessionResponse:
        replay = LastExchange(self.client.dialect.internal_text)
        self.client.replay = replay if opening is Opening.REPLAY else None
        try:
            loaded = await self.connection.load_session(session_id=session_id, **self._session_arguments)
            await self.client.wait_for_quiet()
        finally:
            self.client.replay = None
        self.last_exchange = replay.describe()
        return loaded

    async def _has_nothing_to_resume(self, session_id: str, error: acp.RequestError) -> bool:
        """Checks whether a session that failed to resume is known to be gone, or never had a turn."""
        dialect = self.client.dialect
        if error.code == _NOT_FOUND or session_id == self._host.recall(UNUSED_SESSION_KEY):
            return True
        if dialect.only_list_shows_missing_session and self._can_list:
            with contextlib.suppress(acp.RequestError):
                return session_id not in await read_sessions(self.connection, str(self._cwd))
        return any(words in f"{error} {error.data}" for words in dialect.missing_session_words)
