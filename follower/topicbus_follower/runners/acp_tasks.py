"""Tracks the background tasks that an ACP agent tells of. Some have no process that could be seen."""

import time


class BackgroundTasks:
    """Owns their number, and whether one has ended that the model may not have heard of."""

    def __init__(self) -> None:
        self._count = 0
        self._unheard_until = 0.0

    @property
    def keep_agent_busy(self) -> bool:
        return self._count > 0 or time.monotonic() < self._unheard_until

    def note_count(self, count: int, wakes_within_s: float) -> None:
        if count < self._count:
            self._unheard_until = time.monotonic() + wakes_within_s
        self._count = count

    def note_model_call(self) -> None:
        """Call it when a turn begins or a tool call ends. The model is then told of each task that ended."""
        self._unheard_until = 0.0
