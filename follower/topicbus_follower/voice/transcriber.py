"""Chooses how a voice note is transcribed, and runs that in another process.

The rules:

1. `transcribe_command` wins. Without it, the `voice` extra is used.
2. A follower never imports Whisper. Each note gets a process, which ends with its turn or its follower.
3. A home's workspaces take turns, since each model takes much memory and every core. But a long or stuck
   note must not hold up the others for good, so after a while the next one starts beside it.
"""

import asyncio
import contextlib
import os
import re
import sys
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import assert_never

import msgspec

from topicbus_follower.promotion_lock import PromotionLock
from topicbus_follower.runners.exec import run_once
from topicbus_follower.runners.process import AgentProcess, StartError, parse_command
from topicbus_follower.sandbox import Sandbox
from topicbus_follower.voice import extra
from topicbus_follower.voice.job import (
    VoiceError,
    WhisperEvent,
    WhisperFailure,
    WhisperJob,
    WhisperResult,
    WhisperWait,
)
from topicbus_protocol.items import TurnOutcome
from topicbus_shared.base.errors import ConfigError, TopicbusError
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings

WHISPER_COMMAND = (sys.executable, "-P", "-m", "topicbus_follower.voice.whisper")

_LOCK_POLL_S = 0.1
_QUIET_WAIT_S = 10.0  # A longer wait for another workspace is explained.
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]*@")


class Transcriber:
    """Transcribes one workspace's voice notes. `notify` tells the user why one takes long."""

    def __init__(
        self,
        home: Home,
        settings: Settings,
        directory: Path,
        notify: Callable[[str], None],
        sandbox: Sandbox | None = None,
    ) -> None:
        self._sandbox = sandbox
        self._home = home
        self._settings = settings
        self._directory = directory
        self._notify = notify

    async def transcribe(self, path: Path) -> str:
        """Gives the note's words. Raises `VoiceError`."""
        if self._settings.transcribe_command:
            return await self._run_command(path)
        if not extra.is_installed():
            raise VoiceError(
                "This workspace's machine lacks the voice extra.",
                f"Run this there, and then try again:\n\n{extra.install_command()}\n\n"
                "Or set `transcribe_command` in config.toml to a program that prints a note's words, "
                "and restart this follower.",
            )
        async with self._taking_turns():
            return await run_whisper(self._home, self._settings, str(path), self._notify)

    async def _run_command(self, path: Path) -> str:
        try:
            words = parse_command(self._settings.transcribe_command, "transcribe_command")
        except ConfigError as error:
            raise VoiceError(str(error)) from None
        command = [word.replace("{}", str(path)) for word in words]
        if command == words:  # With no {} in the command, the file is its last argument.
            command.append(str(path))
        directory, env = self._directory, {}
        if self._sandbox is not None:  # The command runs outside, so it must run nothing of the workspace's.
            directory, env = Path("/"), {"PATH": self._sandbox.trusted_path()}
            if os.sep in words[0] and self._sandbox.can_write(self._directory / words[0]):
                raise VoiceError(
                    "transcribe_command is a program that the sandboxed agent can change.",
                    "Move it out of the workspace, and restart this follower.",
                )
        result = await run_once(command, directory, "", extra_env=env)
        if result.outcome is not TurnOutcome.ANSWERED:
            raise VoiceError(result.detail)
        return result.text.strip()

    @contextlib.asynccontextmanager
    async def _taking_turns(self) -> AsyncIterator[None]:
        # Promotion's kind of lock has the rule that is needed: a holder that takes too long is passed over.
        lock = PromotionLock(self._home.state / "voice.lock")
        explain_at: float | None = time.monotonic() + _QUIET_WAIT_S
        try:
            while (held := lock.try_acquire()) is None:
                if explain_at is not None and time.monotonic() >= explain_at:
                    self._notify("Waiting for another workspace's voice note to be transcribed.")
                    explain_at = None
                await asyncio.sleep(_LOCK_POLL_S)
        except TopicbusError as error:
            raise VoiceError(str(error)) from None
        with held:
            yield


async def run_whisper(home: Home, settings: Settings, audio: str, notify: Callable[[str], None]) -> str:
    """Has a Whisper process transcribe `audio`, or with none check the model. Raises `VoiceError`."""
    language = re.split("[-_]", settings.voice_language.lower())[0]  # Whisper knows pt, but not pt-BR.
    job = WhisperJob(locate_model(home, settings.voice_model), language, settings.proxy, audio)
    try:
        process = await AgentProcess.start(WHISPER_COMMAND, Path("/"), {})
    except StartError as error:
        raise VoiceError(str(error)) from None
    try:
        stdin, stdout = process.pipes
        stdin.write(msgspec.json.encode(job) + b"\n")
        async for event in _read_events(stdout):
            match event:
                case WhisperWait():
                    notify(event.text)
                case WhisperResult():
                    return event.text
                case WhisperFailure():
                    raise VoiceError(_URL_LOGIN.sub("", event.cause), event.fix)
                case _:
                    assert_never(event)
        cause = _URL_LOGIN.sub("", f"Whisper {await process.describe_exit()}")
        was_killed = process.status == -9
        raise VoiceError(cause, "If memory ran out, set a smaller `voice_model`." if was_killed else "")
    finally:
        await process.stop()


def locate_model(home: Home, model: str) -> str:
    """Makes a folder's path absolute, from the config's directory. A model's name stays a name."""
    folder = home.config_file.parent / os.path.expanduser(model)
    if model.startswith(("/", "~", ".")) or model.endswith("/") or os.path.isdir(folder):
        return os.path.abspath(folder)
    return model if "/" in model else model.lower()


async def _read_events(stdout: asyncio.StreamReader) -> AsyncIterator[WhisperEvent]:
    unread = b""  # A long note's words can exceed the reader's limit for a line.
    while chunk := await stdout.read(65536):
        *lines, unread = (unread + chunk).split(b"\n")
        for line in lines:
            try:
                event = msgspec.json.decode(line, type=WhisperEvent)
            except msgspec.DecodeError:
                continue  # A library printed it.
            yield event
