"""Keeps the end of an ACP agent's turn as it was sent. A dialect looks there for a failure of the model."""

import time
from collections import deque
from typing import Any

from acp.connection import StreamEvent

from topicbus_follower.runners.dialects.base import TurnTail

_TAIL_UPDATES = 50


class TailRecorder:
    """Owns a session's latest raw updates."""

    def __init__(self) -> None:
        self._updates: deque[dict[str, Any]] = deque(maxlen=_TAIL_UPDATES)
        self._began_at = time.time()

    def restart(self) -> None:
        self._updates.clear()
        self._began_at = time.time()

    def pop(self, session_id: str) -> TurnTail:
        tail = TurnTail(tuple(self._updates), session_id, self._began_at)
        self.restart()
        return tail

    def observe(self, event: StreamEvent) -> None:
        match event.message:
            case {"method": "session/update", "params": {"update": dict(update)}}:
                self._updates.append(update)
            case _:
                pass
