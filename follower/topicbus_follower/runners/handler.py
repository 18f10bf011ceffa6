"""Calls a Python function for each prompt, inside the follower."""

import asyncio
import importlib
import inspect
import logging
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from topicbus_follower.runners.base import Host, Result, Runner, Turn
from topicbus_protocol.items import Outcome
from topicbus_shared.errors import ConfigError

log = logging.getLogger(__name__)

Handler = Callable[[Turn], Awaitable[object]]


class HandlerRunner(Runner):
    def __init__(self, handler: Handler, label: str) -> None:
        self.label = self.description = label
        self._handler = handler

    async def run(self, turn: Turn, host: Host) -> Result:
        try:
            answer = await self._handler(turn)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            _end_if_cancelled()
            log.exception("The handler failed")
            return Result(Outcome.FAILED, detail=f"The handler raised {type(error).__name__}: {error}")
        if answer is None:
            return Result(Outcome.ANSWERED)
        if not isinstance(answer, str):
            return Result(
                Outcome.FAILED, detail=f"The handler returned {type(answer).__name__}, not str or None."
            )
        if not answer.strip():
            return Result(
                Outcome.FAILED, detail="The handler returned no text. To send nothing, return None."
            )
        return Result(Outcome.ANSWERED, answer)


def load_handler(reference: str, directory: Path) -> HandlerRunner:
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
    return HandlerRunner(handler, reference)


def _end_if_cancelled() -> None:
    """Tells the follower's own stop from a cancellation inside the handler."""
    task = asyncio.current_task()
    if task is not None and task.cancelling():
        raise asyncio.CancelledError
