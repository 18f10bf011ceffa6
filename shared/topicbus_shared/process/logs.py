"""Logging, as text or JSON, with the token and control characters kept out of every line."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path

from topicbus_shared.base.text import printable, redact
from topicbus_shared.config.settings import Settings

_MAX_FILE_BYTES = 5 * 1024 * 1024

current_prompt: ContextVar[str | None] = ContextVar("current_prompt", default=None)


def log_context(workspace: str, prompt_id: str | None = None) -> dict[str, str | None]:
    """Builds the `extra` that tags a log line with its workspace and prompt."""
    return {"workspace": workspace, "prompt_id": prompt_id}


class _Formatter(logging.Formatter):
    def __init__(self, settings: Settings, workspace: str | None) -> None:
        super().__init__(datefmt="%Y-%m-%d %H:%M:%S")
        self._settings = settings
        self._workspace = workspace

    def format(self, record: logging.LogRecord) -> str:
        context = {
            "workspace": getattr(record, "workspace", self._workspace),
            "prompt_id": getattr(record, "prompt_id", None) or current_prompt.get(),
        }
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._settings.log_format == "json":
            when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            fields = {"time": when, "level": record.levelname.lower(), "pid": record.process}
            fields |= {"message": record.getMessage(), **context, "traceback": trace}
            line = json.dumps({key: value for key, value in fields.items() if value})
        else:
            tag = " ".join(filter(None, context.values()))
            prefix = f"{self.formatTime(record, self.datefmt)} {record.levelname:<7} {tag and f'[{tag}] '}"
            line = printable(prefix + record.getMessage()) + printable(trace and f"\n{trace}", keep="\n")
        return redact(line, self._settings.token)


def setup_logging(settings: Settings, file: Path | None = None, workspace: str | None = None) -> None:
    """Logs to stderr, or to a rotated `file`. A program that has its own log handlers keeps them."""
    handler: logging.Handler = logging.StreamHandler()
    if file is not None:
        from logging.handlers import RotatingFileHandler

        handler = RotatingFileHandler(file, maxBytes=_MAX_FILE_BYTES, backupCount=1)
    handler.setFormatter(_Formatter(settings, workspace))
    logging.raiseExceptions = False  # On a full disk, do not print a traceback for each lost line.
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("topicbus", "topicbus_shared", "topicbus_leader", "topicbus_follower"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
