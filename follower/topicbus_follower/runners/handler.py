"""Calls a Python function for each prompt, inside the follower."""

import asyncio
import importlib
import inspect
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from topicbus_follower.runners.base import Host, LocalFile, PreparedPrompt, Runner, TurnResult
from topicbus_follower.runners.directory import WorkingDirectory, describe_missing
from topicbus_protocol.items import MAX_OPTIONS, Option, TurnOutcome
from topicbus_protocol.messages import MAX_FILE_BYTES, PROGRESS_CHARS, Progress
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.terminal import leave_closed_terminal
from topicbus_shared.base.text import encodable

log = logging.getLogger(__name__)


class Turn:
    """One prompt, and what a handler can do while it works on it."""

    def __init__(self, prompt: PreparedPrompt, host: Host) -> None:
        self.id: str = prompt.id
        self.text: str = prompt.text
        self.files: tuple[LocalFile, ...] = prompt.files
        self.latest_progress = ""
        self._host = host

    def progress(self, text: str) -> None:
        """Replaces what the turn's preview shows. It never waits, and may be skipped."""
        self.latest_progress = text

    def notify(self, text: str) -> None:
        """Posts plain text in the topic, ahead of the answer."""
        self._host.notify(text)

    async def send_file(self, path: str | os.PathLike[str], caption: str = "") -> None:
        """Sends a file or an image to the topic. With no leader, it waits for one."""
        file = Path(path)
        if not 0 < file.stat().st_size <= MAX_FILE_BYTES:
            raise ValueError(f"{file} must have 1 byte to 50 MB")
        await self._host.send_file(file.name, await asyncio.to_thread(file.read_bytes), caption)

    async def ask(self, question: str, options: Sequence[str] = ()) -> str | None:
        """Asks the user. Returns the option chosen; or, with no options, their words, or None for a skip."""
        if isinstance(options, str) or len(options) > MAX_OPTIONS:
            raise ValueError(f"options must be a list of at most {MAX_OPTIONS}")
        offered = [Option(str(index), name) for index, name in enumerate(options)] or [Option("skip", "Skip")]
        answer = await self._host.ask(question, "", offered, is_question=True, takes_text=not options)
        if answer is None:
            await asyncio.Event().wait()  # The turn is being stopped, which cancels this.
            return None
        return options[int(answer.option_id)] if options else answer.text or None


Handler = Callable[[Turn], Awaitable[object]]


class HandlerRunner(Runner):
    """Owns the latest `Turn`, whose progress it reads."""

    def __init__(self, handler: Handler, label: str, cwd: Path) -> None:
        self.label = self.identity = label
        self._handler = handler
        self._directory = WorkingDirectory(cwd)
        self._turn: Turn | None = None

    @property
    def can_sleep(self) -> bool:
        return self._turn is None  # What it remembers of its prompts is in this process.

    def progress(self, prompt_id: str) -> Progress | None:
        text = self._turn.latest_progress if self._turn and self._turn.id == prompt_id else ""
        return Progress(prompt_id, encodable(str(text))[-PROGRESS_CHARS:]) if text else None

    async def run(self, prompt: PreparedPrompt, host: Host) -> TurnResult:
        if not self._directory.refresh():
            return TurnResult(TurnOutcome.FAILED, detail=describe_missing(self._directory.workspace))
        leave_closed_terminal()  # After `disown` no signal tells of it, and `print` would raise.
        self._turn = Turn(prompt, host)
        try:
            answer = await self._handler(self._turn)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            _raise_if_cancelled()
            log.exception("The handler failed")
            return TurnResult(
                TurnOutcome.FAILED, detail=f"The handler raised {type(error).__name__}: {error}"
            )
        if answer is None:
            return TurnResult(TurnOutcome.ANSWERED)
        if not isinstance(answer, str):
            return TurnResult(
                TurnOutcome.FAILED, detail=f"The handler returned {type(answer).__name__}, not str or None."
            )
        if not answer.strip():
            return TurnResult(
                TurnOutcome.FAILED, detail="The handler returned no text. To send nothing, return None."
            )
        return TurnResult(TurnOutcome.ANSWERED, answer)


def load_handler(reference: str, directory: Path, cwd: Path) -> HandlerRunner:
    """Imports `module:function` from the directory. Raises `ConfigError` unless it is an async function."""
    module_name, _, function_name = reference.partition(":")
    if not module_name or not function_name:
        raise ConfigError(f"--handler takes module:function, such as bot:answer, not {reference!r}.")
    sys.path.insert(0, str(directory))
    try:
        module = importlib.import_module(module_name.removesuffix(".py"))
    except Exception as error:
        raise ConfigError(
            f"Cannot import {module_name} from {directory}: {type(error).__name__}: {error}"
        ) from None
    handler = getattr(module, function_name, None)
    if handler is None:
        raise ConfigError(
            f"{module.__file__} has no {function_name}. Define `async def {function_name}(turn)`."
        )
    if not inspect.iscoroutinefunction(handler):
        raise ConfigError(f"{reference} must be defined as `async def {function_name}(turn)`.")
    return HandlerRunner(handler, reference, cwd)


def _raise_if_cancelled() -> None:
    """Raises if the follower is cancelling the turn. Any other `CancelledError` is the handler's failure."""
    task = asyncio.current_task()
    if task is not None and task.cancelling():
        raise asyncio.CancelledError
