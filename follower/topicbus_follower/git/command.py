"""Running git, with no shell, no hooks and no say for the variables that point it at another repository."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Iterable
from pathlib import Path

from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip

_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
# A split index would write beside the real one, and optional locks would refresh it.
_QUIETLY = (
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
    pass


def is_in_repository(directory: Path) -> bool:
    return any(os.path.lexists(f"{folder}/.git") for folder in (directory, *directory.parents))


async def git(
    cwd: Path,
    *arguments: str,
    index: Path | None = None,
    stdin: bytes = b"",
    passes: tuple[int, ...] = (0,),
    limit: int = _MAX_BYTES,
    hooks: bool = False,
) -> bytes:
    """Its output, or a little more than `limit` of it. Raises `GitError` for a status not in `passes`."""
    env = {name: value for name, value in os.environ.items() if name not in _REDIRECTS}
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *("git", *_QUIETLY, *(() if hooks else _NO_HOOKS), *arguments),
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
    complaint = asyncio.ensure_future(process.stderr.read())
    try:
        output = bytearray()
        while len(output) <= limit and (chunk := await process.stdout.read(65536)):
            output += chunk
        if len(output) <= limit and await process.wait() not in passes:
            said = (await complaint).decode(errors="replace").strip()
            raise GitError(f"git {arguments[0]} failed: {clip(said, 500)}")
        if len(output) > _MAX_BYTES:
            raise GitError(f"git {arguments[0]} printed too much.")
        return bytes(output)
    finally:
        complaint.cancel()
        if process.returncode is None:
            # Its filters too. On this signal it removes its locks.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGTERM)


async def line(cwd: Path, *arguments: str, index: Path | None = None) -> str:
    return os.fsdecode(await git(cwd, *arguments, index=index)).removesuffix("\n")


def fields(output: bytes) -> list[str]:
    """Of output asked for with -z."""
    return os.fsdecode(output).split("\0")[:-1]


def listing(paths: Iterable[str]) -> bytes:
    """For -z --stdin."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)
