"""Where a checkout's git directories are, and topicbus's own files in them. It never asks git.

Git's own search for a repository can be led astray by files that a sandboxed agent may write.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

_OWN_FOLDER = "topicbus"
_OWN_FILES = "topicbus-*"


class GitLayout(NamedTuple):
    top: Path
    private: Path  # The checkout's own git directory, with its HEAD and index.
    common: Path  # The one that all worktrees share. For a main checkout, it is `private`.


def is_checkout(folder: Path) -> bool:
    """An empty .git makes none. A sandbox leaves one, to keep its agent from making a repository there."""
    try:
        with os.scandir(f"{folder}/.git") as entries:
            return any(entries)
    except OSError:
        return os.path.exists(f"{folder}/.git")


def find_checkout(directory: Path) -> Path | None:
    """Finds the top of the checkout that the directory is in."""
    return next(filter(is_checkout, (directory, *directory.parents)), None)


def git_directory(checkout: Path) -> Path:
    link = checkout / ".git"
    if link.is_dir():
        return link
    return checkout / os.fsdecode(link.read_bytes()).removeprefix("gitdir: ").rstrip("\r\n")


def is_linked(private: Path) -> bool:
    """Checks whether this is a linked worktree's git directory. A guarded main one has a `commondir` too."""
    return common_of(private) != private.resolve()


def common_of(private: Path) -> Path:
    try:
        return (private / os.fsdecode((private / "commondir").read_bytes()).rstrip("\r\n")).resolve()
    except FileNotFoundError:
        return private.resolve()


def layout_of(directory: Path) -> GitLayout | None:
    """Returns None outside a repository, or if its git directory is gone."""
    with contextlib.suppress(OSError, ValueError):
        if (top := find_checkout(directory)) and (private := git_directory(top).resolve()).is_dir():
            return GitLayout(top, private, common_of(private))
    return None


def checkouts_around(directory: Path, common: Path) -> Iterator[GitLayout]:
    """Finds the checkouts of this repository that hold the directory, and that git has a record of."""
    for top in (directory, *directory.parents):
        if top / ".git" == common:
            yield GitLayout(top, common, common)
        elif (top / ".git").is_file() and (found := layout_of(top)) and found.common == common:
            with contextlib.suppress(OSError, ValueError):
                if found.private == common or recorded_top(found.private, common) == top:
                    yield found


def recorded_top(private: Path, common: Path) -> Path | None:
    if private.parent != common / "worktrees":
        return None
    return (private / os.fsdecode((private / "gitdir").read_bytes()).rstrip("\r\n")).resolve().parent


def own_files(git_directory: Path) -> Path:
    """Names the folder of topicbus's files. Once a sandbox shares the directory, they have a guarded one."""
    return folder if (folder := git_directory / _OWN_FOLDER).is_dir() else git_directory


def is_marked(checkout: Path) -> bool:
    """Checks whether a sandbox has ever been able to write this checkout's git directory."""
    try:
        return (git_directory(checkout) / _OWN_FOLDER).is_dir()
    except (OSError, ValueError):
        return False


def set_own_files_apart(git_directory: Path) -> Path:
    """Makes that folder, and returns it. Call it before a sandbox can first write the git directory."""
    folder = git_directory / _OWN_FOLDER
    with contextlib.suppress(FileExistsError):
        folder.mkdir()
        for file in git_directory.glob(_OWN_FILES):
            with contextlib.suppress(FileNotFoundError):
                file.rename(folder / file.name)
    return folder


def open_plain(file: Path) -> BinaryIO:
    """Opens a file that an agent could have replaced by a link to a secret, or by a pipe that blocks."""
    try:
        descriptor = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
    else:
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return open(descriptor, "rb")
        os.close(descriptor)
    raise PermissionError(0, f"{file} is not a plain file. Delete it")


def read_plain(file: Path) -> bytes:
    with open_plain(file) as opened:
        return opened.read()


def write_anew(file: Path, data: bytes) -> None:
    """Writes a file without following a link that is in its place."""
    file.unlink(missing_ok=True)
    with file.open("xb") as opened:
        opened.write(data)
