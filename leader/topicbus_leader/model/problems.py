"""What is wrong right now, for the log (once) and for `topicbus status` (while it lasts)."""

import logging

log = logging.getLogger(__name__)


class Problems:
    def __init__(self) -> None:
        self._open: dict[str, str] = {}

    def report(self, key: str, text: str) -> bool:
        """Returns whether this is news."""
        if self._open.get(key) == text:
            return False
        self._open[key] = text
        log.warning("%s", text)
        return True

    def clear(self, key: str) -> None:
        if self._open.pop(key, None):
            log.info("Working again: %s", key)

    def current(self) -> list[str]:
        return list(self._open.values())
