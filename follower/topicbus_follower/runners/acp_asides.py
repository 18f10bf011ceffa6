"""Follows what an ACP agent sends beside its answer: its notices, and the signs that its model failed."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from acp.connection import StreamEvent

from topicbus_follower.runners.acp_session import AcpSession
from topicbus_follower.runners.dialects.base import TurnTail
from topicbus_shared.base.text import clip, encodable

_TAIL_UPDATES = 50
_NOTICE_CHARS = 1000


class Asides:
    """Owns a session's latest raw updates, and which notices the user has had from it."""

    def __init__(self, session: AcpSession, notify: Callable[[str], None]) -> None:
        self.session = session
        self._notify = notify
        self._noticed: set[str] = set()
        self._updates: deque[dict[str, Any]] = deque(maxlen=_TAIL_UPDATES)
        self._began_at = time.time()
        # The SDK has no public way to add an observer to a connection that is open.
        session.connection._conn.add_observer(self._observe)

    def begin_prompt(self) -> None:
        self._updates.clear()
        self._began_at = time.time()

    def take_tail(self) -> TurnTail:
        """Gives the end of the turn that is over, and forgets it."""
        tail = TurnTail(tuple(self._updates), self.session.id, self._began_at)
        self.begin_prompt()
        return tail

    def _observe(self, event: StreamEvent) -> None:
        match event.message:
            case {"method": "session/update", "params": {"update": dict(update)}}:
                self._updates.append(update)
                # Once, since Codex repeats its warnings in every turn.
                if (notice := self._notice_in(update)) and notice not in self._noticed:
                    self._noticed.add(notice)
                    self._notify(f"A notice from the agent: {clip(encodable(notice), _NOTICE_CHARS)}")
            case _:
                pass

    def _notice_in(self, update: dict[str, Any]) -> str:
        match update:
            case {"sessionUpdate": "notice", "title": str(title)}:
                return f"{title}\n{update.get('description') or ''}".strip()
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                return text.strip() if self.session.client.dialect.is_warning(text) else ""
            case _:
                return ""
