"""A prompt's files: fetched from the leader while the prompt waits, then prepared for the agent."""

import asyncio
import errno
import functools
import logging
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

from topicbus_follower.inbox import Inbox
from topicbus_follower.runners.base import LocalFile, PreparedPrompt
from topicbus_follower.voice.job import VoiceError
from topicbus_follower.voice.transcriber import Transcriber
from topicbus_protocol.items import Prompt
from topicbus_protocol.messages import FetchFile
from topicbus_shared.base.errors import Rejected, Unreachable
from topicbus_shared.base.waiting import Backoff, background_tasks
from topicbus_shared.bus.connection import connect
from topicbus_shared.bus.transfer import receive_bytes
from topicbus_shared.config.home import Home
from topicbus_shared.db.database import Database
from topicbus_shared.journal import open_work, signals, turn_queue

log = logging.getLogger(__name__)


class UnusablePrompt(Exception):
    """The prompt cannot be given to the agent, so its turn fails. The message is for the user."""


def safe_name(name: str) -> str:
    """Reduces a file name from the user's device to one harmless path component.

    A leading dot stays, as in `.env`: the file gets a folder of its own, where no tool looks for settings.
    Only `.git` would matter there, since it makes git take that folder for a repository.
    """
    base = "".join(char if _is_harmless(char) else "_" for char in re.split(r"[/\\]", name)[-1])
    while len(base.encode()) > 200:
        base = base[1:]  # Cut from the front, to keep the extension.
    base = base.lstrip(" -").rstrip(" .") or "file"
    return f"_{base}" if base.casefold() == ".git" else base


def _is_harmless(char: str) -> bool:
    # Many scripts write their vowels and accents as marks, which are no letters.
    return char.isalnum() or char in "_.+@() -" or unicodedata.category(char).startswith("M")


def _older_name(name: str) -> str:
    """Gives the name under which an older follower saved this file."""
    base = re.sub(r"[^\w.+@() -]", "_", re.split(r"[/\\]", name)[-1]).strip(" .-") or "file"
    return base.encode()[-200:].decode(errors="ignore")


class Attachments:
    """Owns the workspace's `Inbox`, and fills it with the files of the prompts that wait."""

    def __init__(self, home: Home, db: Database, directory: Path, transcriber: Transcriber) -> None:
        self._home = home
        self._db = db
        self._directory = directory
        self._inbox = Inbox(directory, db.path.parent)
        self._transcriber = transcriber

    async def prefetch(self) -> None:
        """Fetches files as soon as their prompt arrives, so that its turn can start even with no leader."""
        files_wanted = self._db.signal(signals.FILES)
        backoff = Backoff(0.1, 5)
        while True:
            files_wanted.clear()
            if (prompt := turn_queue.next_unfetched(self._db.read)) is None:
                await files_wanted.wait()
                continue
            failure = ""
            try:
                await self._fetch(prompt)
            except UnusablePrompt as error:
                failure = str(error)
            except Unreachable:
                await asyncio.sleep(backoff.next())
                continue
            backoff.reset()
            mark = functools.partial(turn_queue.mark_fetched, prompt_id=prompt.id, failure=failure)
            await self._trim_inbox()
            await self._db.write("files.fetched", mark)

    async def prepare(self, prompt: Prompt) -> PreparedPrompt:
        """Transcribes voice notes and adds the other files' paths to the text. Raises `UnusablePrompt`."""
        if failure := turn_queue.fetch_failure(self._db.read, prompt.id):
            raise UnusablePrompt(failure)
        texts, attachments = [prompt.text], []
        paths = self._paths(prompt)
        if not all(map(Path.exists, paths)) and all(
            map(Path.exists, older := self._paths(prompt, _older_name))
        ):
            paths = older  # They were fetched before an upgrade.
        for file, path in zip(prompt.files, paths, strict=True):
            if file.role == "voice":
                texts.append(await self._transcribe(path))
            elif file.role == "quoted_voice" and (words := await self._transcribe_if_possible(path)):
                quote = "\n".join(f"> {line}" for line in words.splitlines())
                texts.append(f"The quoted voice note says:\n{quote}")
            else:  # A photo, a document, or a role that a newer leader adds.
                attachments.append(LocalFile(path, file.mime))
        texts += [f"Attached file: {attachment.path}" for attachment in attachments]
        return PreparedPrompt(prompt.id, "\n\n".join(filter(None, texts)), tuple(attachments))

    async def _fetch(self, prompt: Prompt) -> None:
        """Saves the prompt's files. Raises `Unreachable` if a retry may work, and else `UnusablePrompt`."""
        for index, path in enumerate(self._paths(prompt)):
            try:
                async with connect(self._home) as connection, background_tasks(connection.keep_alive()):
                    connection.send(FetchFile(prompt.id, index))
                    data = await receive_bytes(connection)
                await asyncio.to_thread(self._inbox.save, path, data)
            except Rejected as refusal:
                raise UnusablePrompt(
                    f"{path.name} could not be fetched, so the agent got nothing. {refusal}"
                ) from None
            except OSError as error:
                raise UnusablePrompt(self._explain_unsaved(path, error)) from None

    def _explain_unsaved(self, path: Path, error: OSError) -> str:
        if not self._directory.is_dir():
            return (
                f"The directory {self._directory} is gone, so {path.name} was not saved and the agent got "
                "nothing. Put the directory back and try again, or /delete this workspace."
            )
        advice = " Free some disk space, and try again." if error.errno == errno.ENOSPC else ""
        return f"{path.name} could not be saved in {self._inbox.folder.parent}: {error.strerror}.{advice}"

    async def _trim_inbox(self) -> None:
        prompt_ids = {file.prompt_id for file in await asyncio.to_thread(self._inbox.saved)}
        open_ids = {prompt_id for prompt_id in prompt_ids if open_work.has_prompt(self._db.read, prompt_id)}
        await asyncio.to_thread(self._inbox.trim, open_ids)

    def _paths(self, prompt: Prompt, make_safe: Callable[[str], str] = safe_name) -> list[Path]:
        folder = self._inbox.folder / prompt.id
        names: list[str] = []
        for file in prompt.files:
            names.append(_unique_name(make_safe(file.name), names))
        return [folder / name for name in names]

    async def _transcribe_if_possible(self, path: Path) -> str:
        try:
            return await self._transcribe(path)
        except UnusablePrompt as error:
            log.info("A quoted voice note goes to the agent as a file. %s", error)
            return ""

    async def _transcribe(self, path: Path) -> str:
        try:
            return await self._transcriber.transcribe(path)
        except VoiceError as error:
            raise UnusablePrompt(f"The voice note could not be transcribed. {error}") from None


def _unique_name(name: str, taken: list[str]) -> str:
    """Chooses a name that no earlier file of the prompt has. Case is ignored, as some file systems do."""
    while name.casefold() in map(str.casefold, taken):
        name = f"{len(taken) + 1}-{name}"
    return name
