"""Tracks an ACP agent's model, effort and mode, and stores them for its next start.

The rules:

1. The agent owns its settings. What is known here is only what it last said.
2. The user's choice is stored for the workspace, so it also holds in a new session.
3. A change that the agent makes by itself is stored for that session only, where it outranks the choice.
   Otherwise "accept edits for this plan" would hold for every later conversation.
4. After something that can change the mode unannounced, the mode is unknown until it is set or announced.
5. If the conversation goes on under a new id, that id is stored, and the agent's changes move with it.
6. A starting model or mode is never stored. It applies at each start for which nothing is stored.
"""

import asyncio
import contextlib
from collections.abc import Iterator

from acp import schema
from msgspec import Struct, field

from topicbus_follower.runners.base import Host, OptionKind
from topicbus_follower.runners.dialects import Dialect
from topicbus_protocol.items import Option, SettingsInForce
from topicbus_shared.base.text import encodable, excerpt, redact

PLAN_TOGGLE = "collaboration_mode"  # The config option that Codex's /plan switches.
# In the order that they are restored, since the model decides which efforts and modes there are.
STORED_KINDS = (OptionKind.MODEL, OptionKind.EFFORT, OptionKind.MODE, PLAN_TOGGLE)
UNUSED_SESSION_KEY = "unused_session"  # Holds the id of a new session until its first turn.

_CATEGORY_BY_KIND: dict[str, str] = {OptionKind.EFFORT: "thought_level"}


class _LegacyModel(Struct):
    id: str = field(name="modelId")
    name: str


class LegacyModels(Struct):
    """The `models` field that ACP had before config options. Gemini still uses it, but the SDK drops it."""

    current: str = field(name="currentModelId")
    available: list[_LegacyModel] = field(name="availableModels")


class AgentSettings:
    """Owns the modes and options that the agent has announced."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.modes: schema.SessionModeState | None = None
        self.config_options: list[object] = []
        self.legacy_models: LegacyModels | None = None
        # The id to resume by. It is empty while the session opens, so that replayed changes are not stored.
        self.session_id = ""
        self._own_changes: dict[str, str] = {}
        self._is_mode_known = True
        self._is_setting = False
        self._mode_announcements = 0
        self._just_allowed_always = False
        self._writes: set[asyncio.Task[None]] = set()

    def current(self, kind: str) -> str:
        """Reads the value in force. It is empty if the agent has no such option, or if it is not known."""
        if kind == OptionKind.MODE and not self._is_mode_known:
            return ""
        return self._last_heard(kind)

    def in_force(self) -> SettingsInForce:
        def shown_name(kind: str) -> str:
            value = self.current(kind)
            name = next((option.name for option in self.offered(kind) if option.id == value), "")
            return excerpt(redact(encodable(value and (name or value))))

        return SettingsInForce(*map(shown_name, (OptionKind.MODEL, OptionKind.EFFORT, OptionKind.MODE)))

    def offered(self, kind: str) -> list[Option]:
        if kind == OptionKind.MODE and self.modes:
            return [Option(mode.id, mode.name) for mode in self.modes.available_modes]
        if select := self.find_select(kind):
            groups = [
                entry.options if isinstance(entry, schema.SessionConfigSelectGroup) else [entry]
                for entry in select.options
            ]
            return [Option(entry.value, entry.name) for group in groups for entry in group]
        if kind == OptionKind.MODEL and self.legacy_models:
            return [Option(model.id, model.name) for model in self.legacy_models.available]
        return []

    def find_select(self, kind: str) -> schema.SessionConfigOptionSelect | None:
        """Finds the agent's config option with this id or else this category, if it is a list."""
        selects = [
            option for option in self.config_options if isinstance(option, schema.SessionConfigOptionSelect)
        ]
        category = _CATEGORY_BY_KIND.get(kind, kind)
        matches = [select for select in selects if select.id == kind]
        return next(iter(matches or [select for select in selects if select.category == category]), None)

    def snapshot(self) -> dict[str, str]:
        return {kind: self._last_heard(kind) for kind in STORED_KINDS}

    @contextlib.contextmanager
    def setting(self, kind: str, value: str) -> Iterator[None]:
        """Wraps a request that sets an option. What the agent announces meanwhile is not its own change."""
        announcements, self._is_setting = self._mode_announcements, True
        try:
            yield
        finally:
            self._is_setting = False
        if kind == OptionKind.MODE:
            self._is_mode_known = True
            # An agent may answer by announcing another mode, as Claude does if its model lacks this one.
            if self.modes and announcements == self._mode_announcements:
                self._note_mode(value)

    def note_config_options(self, options: list[object]) -> None:
        """Replaces the config options. Codex announces a change of mode only in these."""
        before = self.find_select(OptionKind.MODE)
        self.config_options = options
        after = self.find_select(OptionKind.MODE)
        if before and after and before.current_value != after.current_value:
            self._note_mode(after.current_value)

    def observe_update(self, update: object, dialect: Dialect) -> None:
        """Takes note of any update from the agent."""
        match update:
            case schema.CurrentModeUpdate():
                with self._storing_changes():
                    self._note_mode(update.current_mode_id)
            case schema.ConfigOptionUpdate():
                with self._storing_changes():
                    self.note_config_options(list(update.config_options))
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                self._observe_text(text, dialect)
            case _:
                pass

    def observe_permission(self, chosen: schema.PermissionOption, dialect: Dialect) -> None:
        """Takes note of the user's answer to a request for permission, just before the agent gets it."""
        self._just_allowed_always = chosen.kind == "allow_always"
        if self._just_allowed_always and dialect.allow_always_may_change_mode:
            self._is_mode_known = False

    def recall_own_change(self, session_id: str, kind: str) -> str:
        """Reads the value that the agent gave this option by itself in this session, if it did."""
        stored_for, _, value = self._host.recall(_own_change_key(kind)).partition("\n")
        return value if stored_for == session_id else ""

    def keep_own_change(self, session_id: str, kind: str, value: str) -> None:
        """Stores a value as one that the agent gave this option by itself in this session."""
        self._own_changes[kind] = value
        self._store_soon(_own_change_key(kind), f"{session_id}\n{value}")

    def move_to(self, session_id: str) -> None:
        """Takes note of the id by which the open conversation can be resumed from now on."""
        if self.session_id and session_id != self.session_id:
            self.session_id = session_id
            self._store_soon(OptionKind.SESSION, session_id)
            for kind, value in self._own_changes.items():
                self.keep_own_change(session_id, kind, value)

    def note_turn(self) -> None:
        if self.session_id and self._host.recall(UNUSED_SESSION_KEY) == self.session_id:
            self._store_soon(UNUSED_SESSION_KEY, "")

    async def wait_until_stored(self) -> None:
        if self._writes:
            await asyncio.wait(self._writes)

    async def remember_choice(self, kind: str, before: dict[str, str]) -> None:
        """Stores the option that the user has just set, and corrects stored ones that changed with it."""
        changed = [
            other for other, value in self.snapshot().items() if other != kind and value != before[other]
        ]
        await self.wait_until_stored()
        for name in (kind, *changed):
            self._own_changes.pop(name, None)
            if self._host.recall(_own_change_key(name)):
                await self._host.remember(_own_change_key(name), "")
            if name == kind or self._host.recall(name):
                await self._host.remember(name, self._last_heard(name))

    def _last_heard(self, kind: str) -> str:
        if kind == OptionKind.MODE and self.modes:
            return self.modes.current_mode_id
        if select := self.find_select(kind):
            return select.current_value
        return self.legacy_models.current if kind == OptionKind.MODEL and self.legacy_models else ""

    def _note_mode(self, mode: str) -> None:
        self._is_mode_known = True
        self._mode_announcements += 1
        if self.modes:
            self.modes.current_mode_id = mode
        if select := self.find_select(OptionKind.MODE):
            select.current_value = mode

    def _observe_text(self, text: str, dialect: Dialect) -> None:
        just_allowed_always, self._just_allowed_always = self._just_allowed_always, False
        mode = dialect.mode_in_text(text)
        if mode is None or mode == self.current(OptionKind.MODE) or self._is_setting or not self.session_id:
            return
        if dialect.is_credible_mode(mode, just_allowed_always=just_allowed_always):
            with self._storing_changes():
                self._note_mode(mode)
        else:
            self._is_mode_known = False

    @contextlib.contextmanager
    def _storing_changes(self) -> Iterator[None]:
        """Stores what the block changes as the agent's own. It cannot wait: updates must keep order."""
        before = self.snapshot()
        yield
        if self._is_setting or not self.session_id:
            return
        for kind, value in self.snapshot().items():
            if value != before[kind]:
                self.keep_own_change(self.session_id, kind, value)

    def _store_soon(self, key: str, value: str) -> None:
        write = asyncio.create_task(self._host.remember(key, value))
        self._writes.add(write)
        write.add_done_callback(self._writes.discard)


def _own_change_key(kind: str) -> str:
    return f"announced_{kind}"
