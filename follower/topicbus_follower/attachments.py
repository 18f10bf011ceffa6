"""A prompt's files: fetched from the leader while it waits, and turned into something an agent can use."""

import asyncio
import functools
import logging
import os
import re
from pathlib import Path

from topicbus_follower.runners.base import LocalFile, Task
from topicbus_follower.runners.exec import run_once
from topicbus_follower.runners.process import parse_command
from topicbus_protocol.items import Prompt, PromptFile, TurnOutcome
from topicbus_protocol.messages import FetchFile
from topicbus_shared.base.errors import ConfigError, Rejected, Unreachable
from topicbus_shared.base.files import write_atomically
from topicbus_shared.base.waiting import Backoff, alongside
from topicbus_shared.bus.connection import connect
from topicbus_shared.bus.transfer import receive_bytes
from topicbus_shared.config.home import Home
from topicbus_shared.db.database import Database
from topicbus_shared.journal import signals, turn_queue

log = logging.getLogger(__name__)

FOLDER = ".topicbus"

_NO_TRANSCRIBER = (
    "Voice notes need a program that prints their words. Set `transcribe_command` in config.toml, such as "
    '"my-transcriber {}", where {} is the audio file, and restart this follower.'
)


class Unusable(Exception):
    """The prompt cannot be put to the agent. The message is for the user."""


def safe_name(name: str) -> str:
    """The file's own name, as one harmless path component."""
    base = re.sub(r"[^\w.+@() -]", "_", re.split(r"[/\\]", name)[-1]).strip(" .-") or "file"
    while len(base.encode()) > 200:
        base = base[1:]  # The end says what kind of file it is.
    return base


class Attachments:
    def __init__(self, home: Home, db: Database, directory: Path, transcribe_command: str) -> None:
        self._home = home
        self._db = db
        self._directory = directory
        self._transcribe_command = transcribe_command

    async def run(self) -> None:
        """Fetches ahead of the queue, so that a turn can start while there is no leader."""
        more = self._db.signal(signals.FILES)
        backoff = Backoff(0.1, 5)
        while True:
            more.clear()
            if (prompt := turn_queue.next_unfetched(self._db.read)) is None:
                await more.wait()
                continue
            try:
                failure = await self._fetch(prompt)
            except Unreachable:
                await asyncio.sleep(backoff.next())
                continue
            backoff.reset()
            done = functools.partial(turn_queue.mark_fetched, prompt_id=prompt.id, failure=failure)
            await self._db.write("files.fetched", done)

    async def prepare(self, prompt: Prompt) -> Task:
        if failure := turn_queue.fetch_failure(self._db.read, prompt.id):
            raise Unusable(failure)
        texts, attachments = [prompt.text], []
        for file, path in zip(prompt.files, self._paths(prompt), strict=True):
            if file.role == "voice":
                texts.append(await self._transcribe(path))
            else:
                attachments.append(LocalFile(path, file.mime))
        texts += [f"Attached file: {each.path}" for each in attachments]
        return Task(prompt.id, "\n\n".join(filter(None, texts)), tuple(attachments))

    async def _fetch(self, prompt: Prompt) -> str:
        """Returns why not, if it never will work."""
        for index, path in enumerate(self._paths(prompt)):
            try:
                async with connect(self._home) as connection, alongside(connection.keep_alive()):
                    connection.send(FetchFile(prompt.id, index))
                    data = await receive_bytes(connection)
                await asyncio.to_thread(self._save, path, data)
            except Rejected as refusal:
                return f"{path.name} could not be fetched, so the agent got nothing. {refusal}"
            except OSError as error:
                return f"{path.name} could not be saved in {self._directory / FOLDER}: {error.strerror}."
        return ""

    def _paths(self, prompt: Prompt) -> list[Path]:
        folder = self._directory / FOLDER / "inbox" / prompt.id
        names: list[str] = []
        for file in prompt.files:
            names.append(_unused(file, names))
        return [folder / name for name in names]

    def _save(self, path: Path, data: bytes) -> None:
        if os.path.realpath(path) != str(path):  # A repository could have put a link there.
            raise PermissionError(0, "it is a symbolic link")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._directory / FOLDER / ".gitignore", b"*\n")
        write_atomically(path, data)

    async def _transcribe(self, path: Path) -> str:
        if not self._transcribe_command:
            raise Unusable(_NO_TRANSCRIBER)
        try:
            words = parse_command(self._transcribe_command, "transcribe_command")
        except ConfigError as error:
            raise Unusable(str(error)) from None
        command = [word.replace("{}", str(path)) for word in words]
        result = await run_once(command if command != words else [*words, str(path)], self._directory, "")
        if result.outcome is not TurnOutcome.ANSWERED:
            raise Unusable(f"The voice note could not be transcribed. {result.detail}")
        return result.text.strip()


def _unused(file: PromptFile, taken: list[str]) -> str:
    name = safe_name(file.name)
    while name.casefold() in map(str.casefold, taken):
        name = f"{len(taken) + 1}-{name}"
    return name
