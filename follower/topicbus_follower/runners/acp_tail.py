"""Keeps the end of an ACP agent's turn as it was sent. A dialect looks there for a failure of the model."""

import time
from collections import deque
from typing import Any

from acp.connection import StreamEvent

from topicbus_follower.runners.acp_transcript import size_in_chars
from topicbus_follower.runners.dialects.base import TurnTail
from topicbus_shared.base.clock import JUMP_S, steady_s

_TAIL_UPDATES = 50
_MAX_UPDATE_CHARS = 200_000  # A larger one is no error message, so only its kind is kept.


class TailRecorder:
    """Owns a session's latest raw updates."""

    def __init__(self) -> None:
        self._updates: deque[dict[str, Any]] = deque(maxlen=_TAIL_UPDATES)
        self.restart()

    def restart(self) -> None:
        self._updates.clear()
        self._began_at, self._began_steady = time.time(), steady_s()

    def pop(self, session_id: str) -> TurnTail:
        set_back_s = self._began_at + steady_s() - self._began_steady - time.time()
        began_at = self._began_at - (set_back_s if set_back_s > JUMP_S else 0)
        tail = TurnTail(tuple(self._updates), session_id, began_at)
        self.restart()
        return tail

    def observe(self, event: StreamEvent) -> None:
        match event.message:
            case {"method": "session/update", "params": {"update": dict(update)}}:
                is_small = size_in_chars(update) <= _MAX_UPDATE_CHARS
                self._updates.append(update if is_small else {"sessionUpdate": update.get("sessionUpdate")})
            case _:
                pass
