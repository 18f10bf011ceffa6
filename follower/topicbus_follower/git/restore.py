"""Takes files in the working directory from one version to another, safely at any fault.

The rules:

1. A file is replaced by a rename, once its new version is whole and synced. None is written in place.
2. All new versions are written before the first rename, so a full disk or a failing filter changes nothing.
3. A file that is neither version has been edited, and is left alone.
4. So `move` can be run again after a crash, in either direction.
"""

import asyncio
import contextlib
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePosixPath

from topicbus_follower.git import confinement
from topicbus_follower.git.changes import format_paths
from topicbus_follower.git.command import GitError
from topicbus_follower.git.repository import Blob, Change, Repository, path_and_parents
from topicbus_follower.git.status import UNDO_FOLDER_PREFIX, stamp
from topicbus_follower.sandbox import Access
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.files import sync_directory

_EXECUTABLE = "100755"


class Restorer:
    """Owns a temporary folder in the workspace. It is there because a rename cannot leave its file system."""

    def __init__(
        self, repository: Repository, workspace_id: str, private: Collection[str], folders: Iterable[str]
    ) -> None:
        self._repository = repository
        self._directory = repository.directory
        self._temporary = repository.directory / f"{UNDO_FOLDER_PREFIX}{workspace_id}"
        self._staged = self._temporary / "files" / repository.prefix
        self._private = set(private)
        self._kept_folders = set(map(PurePosixPath, folders))
        self.has_changed_files = False

    async def move(self, moves: Mapping[str, Change]) -> list[str]:
        """Takes each file from its `before` to its `after`. Returns those left alone because of an edit."""
        try:
            await asyncio.to_thread(self._remove_temporary)
            stamps = await asyncio.to_thread(lambda: {path: self._stamp(path) for path in moves})
            known = {path: move.before or move.after for path, move in moves.items()}
            now = await read_files(self._repository, known, store=False)
            edited = [path for path, move in moves.items() if not is_either(now.get(path), move)]
            due = {path: Change(now.get(path), moves[path].after) for path in moves.keys() - edited}
            edited += await asyncio.to_thread(find_blocked, self._repository, due)
            due = {path: due[path] for path in sorted(due.keys() - edited) if len(set(due[path])) > 1}
            require_unguarded(self._directory, due)
            await self._stage({path: move for path, move in due.items() if move.after})
            edited += await asyncio.to_thread(self._replace_all, due, stamps)
            await asyncio.to_thread(self._finish, moves)
        finally:
            await asyncio.to_thread(self._remove_temporary)
        return sorted(edited)

    async def _stage(self, moves: Mapping[str, Change]) -> None:
        if not moves:
            return
        self._temporary.mkdir(mode=0o700)
        (self._temporary / ".gitignore").write_text("*\n")
        self._repository.empty_index()
        await self._repository.set_entries({path: move.after for path, move in moves.items()})
        crash_point("undo.stage", "before")
        with confinement.lending(self._temporary, Access.WRITE):
            await self._repository.git("checkout-index", "--all", f"--prefix={self._temporary}/files/")
        crash_point("undo.stage", "after")
        await asyncio.to_thread(self._prepare_staged, moves)

    def _prepare_staged(self, moves: Mapping[str, Change]) -> None:
        for path, move in moves.items():
            _require_no_link_above(staged := self._staged / path)
            if not staged.is_symlink():
                with staged.open("rb") as file:
                    if mode := self._choose_mode(path, move):
                        os.fchmod(file.fileno(), mode)
                    os.fsync(file.fileno())

    def _choose_mode(self, path: str, move: Change) -> int | None:
        """Keeps a file's permissions. Git stores only whether it is executable, and would let all read it."""
        is_executable = bool(move.after and move.after.mode == _EXECUTABLE)
        if not (move.before and move.after) or (self._directory / path).is_symlink():
            return (0o700 if is_executable else 0o600) if path in self._private else None
        mode = stat.S_IMODE((self._directory / path).stat().st_mode)
        if move.before.mode == move.after.mode:
            return mode
        execute_for_readers = (mode & 0o444) >> 2
        return mode | execute_for_readers if is_executable else mode & ~0o111

    def _replace_all(self, due: Mapping[str, Change], stamps: Mapping[str, object]) -> list[str]:
        """Returns the files that were edited while the others were staged."""
        edited = [path for path in due if self._stamp(path) != stamps[path]]
        crash_point("undo.write", "before")
        # Deletions come first, since a deleted file or its directory may be where another is restored.
        for path in sorted(due.keys() - edited, key=lambda path: (due[path].after is not None, path)):
            file = self._directory / path
            crash_point("undo.replace", "before")
            _require_no_link_above(file)
            if due[path].after is None:
                file.unlink()
            else:
                file.parent.mkdir(parents=True, exist_ok=True)
                if file.is_dir() and not file.is_symlink():
                    for folder, _, _ in os.walk(file, topdown=False):
                        os.rmdir(folder)
                _require_no_link_above(self._staged / path)
                (self._staged / path).replace(file)
            self.has_changed_files = True
            crash_point("undo.replace", "after")
        return edited

    def _finish(self, moves: Mapping[str, Change]) -> None:
        """Removes the directories that deletions have emptied, and syncs the others."""
        for path in (path for path, move in moves.items() if move.after is None):
            for folder in PurePosixPath(path).parents[:-1]:
                if self._kept_folders.isdisjoint(path_and_parents(str(folder))):
                    with contextlib.suppress(OSError):
                        _require_no_link_above(self._directory / folder)
                        (self._directory / folder).rmdir()
        self._remove_temporary()
        for folder in {folder for path in moves for folder in PurePosixPath(path).parents}:
            if (self._directory / folder).is_dir():
                sync_directory(self._directory / folder)
        crash_point("undo.write", "after")

    def _stamp(self, path: str) -> object:
        return stamp((self._directory / path).lstat()) if self._repository.is_file(path) else None

    def _remove_temporary(self) -> None:
        shutil.rmtree(self._temporary, ignore_errors=True)


def require_unguarded(directory: Path, paths: Iterable[str], preface: str = "") -> None:
    """Raises `GitError` for a file that a sandboxed agent may not change, not even through us."""
    if guarded := confinement.find_guarded(directory, paths):
        cause = f"It would change {format_paths(guarded, 5)}, which the sandbox guards."
        raise GitError(f"{preface} {cause} Do that at the machine.".lstrip())


def _require_no_link_above(file: Path) -> None:
    """A filter or a background job may have put a link there, which would lead us out of the workspace."""
    if os.path.realpath(file.parent) != str(file.parent):
        raise PermissionError(0, f"a symbolic link is in the way to {file}")


async def read_files(
    repository: Repository, known: Mapping[str, Blob | None], *, store: bool = True
) -> dict[str, Blob]:
    """Finds the present version of each of these files that exists.

    Git consults the index to convert line endings, so the index first gets the `known` versions.
    """
    present = await asyncio.to_thread(lambda: list(filter(repository.is_file, known)))
    repository.empty_index()
    await repository.set_entries({path: known[path] for path in present})
    await repository.add_files(present, store=store)
    return await repository.entries()


def is_either(now: Blob | None, change: Change) -> bool:
    """Checks whether a file has the content of one side of a change. Its mode does not count."""
    return (now and now.id) in [blob and blob.id for blob in change]


def find_blocked(repository: Repository, moves: Mapping[str, Change]) -> dict[str, list[str]]:
    """Finds the files that cannot be put back, each with the other files that this would replace."""
    deletes = {path for path, move in moves.items() if move.after is None}
    blocked = {}
    for path in (path for path, move in moves.items() if move.after and not move.before):
        below = (
            child.relative_to(repository.directory) for child in (repository.directory / path).rglob("*")
        )
        others = map(str, [*PurePosixPath(path).parents, *below])
        if obstacles := [other for other in others if repository.is_file(other) and other not in deletes]:
            blocked[path] = obstacles
    return blocked


def is_private(file: Path) -> bool:
    return not file.lstat().st_mode & 0o044
