"""The folder .topicbus/inbox in a workspace, which holds the files that the user has sent.

It is in the user's own directory, so a file there is deleted only if this workspace's list of saved files
names it, and it has not changed since. The list is kept beside the journal.
"""

import contextlib
import os
from collections.abc import Container, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from topicbus_shared.base.files import remove_leftovers, sync_directory, write_atomically
from topicbus_shared.base.free_space import require_room

MAX_FILES = 1000
MAX_BYTES = 1_000_000_000

_IGNORE_ALL = b"*\n"


class SavedFile(Struct, frozen=True):
    prompt_id: str
    name: str
    size: int
    modified_ns: int


def surplus(saved: Sequence[SavedFile], open_ids: Container[str]) -> list[SavedFile]:
    """Chooses the oldest files that must go for the rest to be within the bounds. An open prompt's stay."""
    count, size = len(saved), sum(file.size for file in saved)
    chosen = []
    for file in saved:
        if (count > MAX_FILES or size > MAX_BYTES) and file.prompt_id not in open_ids:
            chosen.append(file)
            count, size = count - 1, size - file.size
    return chosen


class Inbox:
    """Owns the folder, which has a subfolder for each prompt with files, and the list of what was saved."""

    def __init__(self, directory: Path, state_directory: Path) -> None:
        self.folder = directory / ".topicbus" / "inbox"
        self._directory = directory
        self._list_file = state_directory / "inbox.json"

    def save(self, path: Path, data: bytes) -> None:
        """Saves a file at `folder`/PROMPT/NAME. Raises `OSError` if it cannot, or the disk is nearly full."""
        if os.path.realpath(path) != str(path):  # A link in the repository could lead anywhere.
            raise PermissionError(0, "it is a symbolic link")
        require_room(self._directory, len(data))
        ignore_file = self.folder.with_name(".gitignore")
        _make_folder(ignore_file.parent)
        if not ignore_file.is_file() or ignore_file.read_bytes() != _IGNORE_ALL:
            write_atomically(ignore_file, _IGNORE_ALL)
        _make_folder(self.folder)
        _make_folder(path.parent)
        write_atomically(path, data)
        status = path.stat()
        file = SavedFile(path.parent.name, path.name, status.st_size, status.st_mtime_ns)
        with contextlib.suppress(OSError):  # The file is saved. Unlisted, it only stays for good.
            self._write_list([*(other for other in self.saved() if self._path(other) != path), file])

    def saved(self) -> list[SavedFile]:
        """Reads the list, oldest first. If it is lost, the files that it named stay for good."""
        try:
            return msgspec.json.decode(self._list_file.read_bytes(), type=list[SavedFile])
        except (OSError, msgspec.DecodeError):
            return []

    def trim(self, open_ids: Container[str]) -> None:
        """Deletes the oldest files that are over the bounds, except those of the prompts `open_ids`."""
        saved = self.saved()
        if not surplus(saved, open_ids):
            return
        saved = [file for file in saved if self._is_untouched(file)]  # The others are the user's now.
        doomed = set(surplus(saved, open_ids))
        for path in map(self._path, doomed):
            with contextlib.suppress(OSError):  # The folder stays if anything else is in it.
                path.unlink()
                remove_leftovers(path.parent)
                path.parent.rmdir()
        with contextlib.suppress(OSError):  # The next trim notices what is gone.
            self._write_list([file for file in saved if file not in doomed])

    def _path(self, file: SavedFile) -> Path:
        return self.folder / file.prompt_id / file.name

    def _is_untouched(self, file: SavedFile) -> bool:
        try:
            status = (path := self._path(file)).lstat()
        except OSError:
            return False
        is_same = (status.st_size, status.st_mtime_ns) == (file.size, file.modified_ns)
        return is_same and os.path.realpath(path) == str(path)

    def _write_list(self, saved: list[SavedFile]) -> None:
        write_atomically(self._list_file, msgspec.json.encode(saved))


def _make_folder(folder: Path) -> None:
    """Makes one folder, durably. It makes no parent: a workspace's directory that is gone must stay gone."""
    folder.mkdir(exist_ok=True)
    sync_directory(folder.parent)
