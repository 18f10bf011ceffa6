"""Logging, as text or JSON, with the token and control characters kept out of every line."""

import contextlib
import fcntl
import json
import logging
import os
import stat
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.files import write_atomically
from topicbus_shared.base.text import printable, redact
from topicbus_shared.config.home import find_home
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


class _RotatingStderr(logging.StreamHandler[TextIO]):
    """Logs to a stderr that is appended to one of the home's logs, and keeps that file small.

    Other processes may have the file open too, so it is copied and emptied, and not renamed.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def emit(self, record: logging.LogRecord) -> None:
        self.rotate_if_large()
        super().emit(record)

    def rotate_if_large(self) -> None:
        with contextlib.suppress(OSError):
            if self._path.stat().st_size > _MAX_FILE_BYTES:
                self._rotate()

    def _rotate(self) -> None:
        with self._path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if file.seek(0, os.SEEK_END) > _MAX_FILE_BYTES:  # Another process may have just done it.
                file.seek(-_MAX_FILE_BYTES, os.SEEK_END)
                with contextlib.suppress(OSError):  # On a full disk, emptying the log matters more.
                    write_atomically(Path(f"{self._path}.1"), file.read(_MAX_FILE_BYTES), durable=False)
                file.truncate(0)


def write_to_stderr(lines: bytes) -> None:
    """Passes on what a child process has logged. If stderr cannot be written, the lines are dropped."""
    for handler in logging.getLogger().handlers:
        if isinstance(handler, _RotatingStderr):
            handler.rotate_if_large()
    with contextlib.suppress(OSError):
        while lines:
            lines = lines[os.write(2, lines) :]


def _own_log_behind_stderr() -> Path | None:
    """Finds the home's log that stderr goes to, if any. A file that the user chose is theirs to rotate."""
    with contextlib.suppress(OSError, ConfigError):
        if stat.S_ISREG((stderr := os.fstat(2)).st_mode) and fcntl.fcntl(2, fcntl.F_GETFL) & os.O_APPEND:
            home = find_home(os.environ)
            for path in (
                home.leader_log,
                home.state / "up.log",
                *home.state.glob("workspaces/*/follower.log"),
            ):
                if path.exists() and os.path.samestat(stderr, path.stat()):
                    return path
    return None


def setup_logging(settings: Settings, file: Path | None = None, workspace: str | None = None) -> None:
    """Logs to stderr, or to a rotated `file`. A program that has its own log handlers keeps them."""
    handler: logging.Handler = logging.StreamHandler()
    if file is not None:
        from logging.handlers import RotatingFileHandler

        handler = RotatingFileHandler(file, maxBytes=_MAX_FILE_BYTES, backupCount=1)
    elif own_log := _own_log_behind_stderr():
        handler = _RotatingStderr(own_log)
    handler.setFormatter(_Formatter(settings, workspace))
    logging.raiseExceptions = False  # On a full disk, do not print a traceback for each lost line.
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("topicbus", "topicbus_shared", "topicbus_leader", "topicbus_follower"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
