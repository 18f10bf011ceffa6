"""Logging, with the token and control characters kept out of every line."""

import logging
import logging.handlers
from pathlib import Path

from topicbus_shared.config import Settings
from topicbus_shared.text import printable, redact

_FILE_BYTES = 5 * 1024 * 1024


class _SafeFormatter(logging.Formatter):
    def __init__(self, token: str) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._token = token

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        return redact(printable(super().format(record), keep="\n"), self._token)


def setup_logging(settings: Settings, file: Path | None = None) -> None:
    handler: logging.Handler = logging.StreamHandler()
    if file is not None:
        handler = logging.handlers.RotatingFileHandler(file, maxBytes=_FILE_BYTES, backupCount=1)
    handler.setFormatter(_SafeFormatter(settings.token))
    logging.raiseExceptions = False  # A full disk or a closed terminal must not make it worse.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("topicbus", "topicbus_shared", "topicbus_leader", "topicbus_follower"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
