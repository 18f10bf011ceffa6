"""Logging, as text or JSON, with the token and control characters kept out of every line."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path

from topicbus_shared.base.text import printable, redact
from topicbus_shared.config.settings import Settings

_FILE_BYTES = 5 * 1024 * 1024

current_prompt: ContextVar[str | None] = ContextVar("current_prompt", default=None)


def log_context(workspace: str, prompt_id: str | None = None) -> dict[str, str | None]:
    """For a line's `extra`."""
    return {"workspace": workspace, "prompt_id": prompt_id}


class _Formatter(logging.Formatter):
    def __init__(self, settings: Settings, workspace: str | None) -> None:
        super().__init__(datefmt="%Y-%m-%d %H:%M:%S")
        self._settings = settings
        self._workspace = workspace

    def format(self, record: logging.LogRecord) -> str:
        subject = {
            "workspace": getattr(record, "workspace", self._workspace),
            "prompt_id": getattr(record, "prompt_id", None) or current_prompt.get(),
        }
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._settings.log_format == "json":
            when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            fields = {"time": when, "level": record.levelname.lower(), "pid": record.process}
            fields |= {"message": record.getMessage(), **subject, "traceback": trace}
            line = json.dumps({key: value for key, value in fields.items() if value})
        else:
            tag = " ".join(filter(None, subject.values()))
            words = f"{self.formatTime(record, self.datefmt)} {record.levelname:<7} {tag and f'[{tag}] '}"
            line = printable(words + record.getMessage()) + printable(trace and f"\n{trace}", keep="\n")
        return redact(line, self._settings.token)


def setup_logging(settings: Settings, file: Path | None = None, workspace: str | None = None) -> None:
    """A program that has set up its own logging keeps it."""
    handler: logging.Handler = logging.StreamHandler()
    if file is not None:
        from logging.handlers import RotatingFileHandler

        handler = RotatingFileHandler(file, maxBytes=_FILE_BYTES, backupCount=1)
    handler.setFormatter(_Formatter(settings, workspace))
    logging.raiseExceptions = False  # A full disk or a closed terminal must not make it worse.
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("topicbus", "topicbus_shared", "topicbus_leader", "topicbus_follower"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
