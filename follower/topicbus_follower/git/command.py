"""Runs git with no shell, no hooks, and none of the variables that could point it at another repository."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Iterable
from pathlib import Path

from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip

_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
# The user's index must stay untouched: optional locks would refresh it, and a split index would add files
# beside it. The other two keep paths unquoted, and keep mixed line endings from failing a command.
_COMMON_OPTIONS = (
    "--no-optional-locks",
    "-c",
    "core.splitIndex=false",
    "-c",
    "core.quotePath=false",
    "-c",
    "core.safecrlf=false",
)
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")
_MAX_BYTES = 64 * 1024 * 1024


class GitError(Rejected):
    """Git failed, or could not be run. The message is for the user."""


def is_in_repository(directory: Path) -> bool:
    return any(os.path.lexists(f"{folder}/.git") for folder in (directory, *directory.parents))


async def git(
    cwd: Path,
    *arguments: str,
    index: Path | None = None,
    stdin: bytes = b"",
    ok_statuses: tuple[int, ...] = (0,),
    max_bytes: int = _MAX_BYTES,
    hooks: bool = False,
) -> bytes:
    """Runs git and returns its output. Raises `GitError` if its exit status is not in `ok_statuses`.

    Once the output is longer than `max_bytes`, git is ended and the output so far is returned.
    """
    env = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *("git", *_COMMON_OPTIONS, *(() if hooks else _NO_HOOKS), *arguments),
            cwd=cwd,
            env=env | ({"GIT_INDEX_FILE": str(index)} if index else {}),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        )
    except OSError as error:
        raise GitError(f"Cannot run git in {cwd}: {error.strerror}.") from None
    assert process.stdin and process.stdout and process.stderr
    process.stdin.write(stdin)
    process.stdin.close()
    read_stderr = asyncio.ensure_future(process.stderr.read())
    try:
        output = bytearray()
        while len(output) <= max_bytes and (chunk := await process.stdout.read(65536)):
            output += chunk
        if len(output) <= max_bytes and await process.wait() not in ok_statuses:
            message = (await read_stderr).decode(errors="replace").strip()
            raise GitError(f"git {arguments[0]} failed: {clip(message, 500)}")
        if len(output) > _MAX_BYTES:
            raise GitError(f"git {arguments[0]} printed too much.")
        return bytes(output)
    finally:
        read_stderr.cancel()
        if process.returncode is None:
            # The whole group, so that git's filters end too. SIGTERM lets git remove its lock files.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGTERM)


async def git_text(cwd: Path, *arguments: str, index: Path | None = None) -> str:
    """Runs git, and returns its output as text without the final newline."""
    return os.fsdecode(await git(cwd, *arguments, index=index)).removesuffix("\n")


def split_nul(output: bytes) -> list[str]:
    """Splits the output of a command that was run with -z."""
    return os.fsdecode(output).split("\0")[:-1]


def join_nul(paths: Iterable[str]) -> bytes:
    """Joins paths as the input of a command that is run with -z --stdin."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)
