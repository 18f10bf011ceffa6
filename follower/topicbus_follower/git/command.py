"""Runs git with no shell, no hooks, and none of the variables that could point it at another repository."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip

_REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES"),
)
_SETTINGS = (
    "core.splitIndex=false",  # A split index would add files beside the user's.
    "core.quotePath=false",
    "core.safecrlf=false",  # Or mixed line endings could fail a command.
    # By default git syncs neither, so a power cut could leave an empty file that breaks later commands.
    "core.fsync=loose-object,reference",
    "core.fsyncMethod=batch",
)
# Optional locks would refresh the user's index, which must stay untouched.
_COMMON_OPTIONS = ("--no-optional-locks", *(word for setting in _SETTINGS for word in ("-c", setting)))
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")
_MAX_BYTES = 64 * 1024 * 1024


class GitError(Rejected):
    """Git failed, or could not be run. The message is for the user."""


def is_in_repository(directory: Path) -> bool:
    return any(os.path.lexists(f"{folder}/.git") for folder in (directory, *directory.parents))


async def git(
    cwd: Path,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    max_bytes: int = _MAX_BYTES,
    hooks: bool = False,
    pass_fds: Sequence[int] = (),
) -> bytes:
    """Runs git as `run` does."""
    command = ("git", *_COMMON_OPTIONS, *(() if hooks else _NO_HOOKS), *arguments)
    name = f"git {arguments[0]}"
    return await run(cwd, name, command, env=env, stdin=stdin, max_bytes=max_bytes, pass_fds=pass_fds)


async def run(
    cwd: Path,
    name: str,
    command: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    max_bytes: int = _MAX_BYTES,
    pass_fds: Sequence[int] = (),
) -> bytes:
    """Runs a program and returns its output. Raises `GitError`, which calls it `name`, if it fails.

    Once the output is longer than `max_bytes`, the program is ended and the output so far is returned.
    """
    inherited = {key: value for key, value in os.environ.items() if key not in _REPOSITORY_VARIABLES}
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=cwd,
            env={**inherited, **(env or {})},
            stdin=pipe if stdin else asyncio.subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            pass_fds=pass_fds,
            start_new_session=True,
        )
    except OSError as error:
        raise GitError(f"Cannot run {name} in {cwd}: {error.strerror}.") from None
    assert process.stdout and process.stderr
    if process.stdin:
        process.stdin.write(stdin)
        process.stdin.close()
    read_stderr = asyncio.ensure_future(process.stderr.read())
    try:
        output = bytearray()
        while len(output) <= max_bytes and (chunk := await process.stdout.read(65536)):
            output += chunk
        if len(output) <= max_bytes and (status := await process.wait()):
            message = (await read_stderr).decode(errors="replace").strip() or f"its exit status was {status}."
            raise GitError(f"{name} failed: {clip(message, 500)}")
        if len(output) > _MAX_BYTES:
            raise GitError(f"{name} printed too much.")
        return bytes(output)
    finally:
        read_stderr.cancel()
        if process.returncode is None:
            # The whole group, so that git's filters end too. SIGTERM lets git remove its lock files.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGTERM)


async def git_text(cwd: Path, *arguments: str) -> str:
    """Runs git, and returns its output as text without the final newline."""
    return os.fsdecode(await git(cwd, *arguments)).removesuffix("\n")


def split_nul(output: bytes) -> list[str]:
    """Splits the output of a command that was run with -z."""
    return os.fsdecode(output).split("\0")[:-1]


def join_nul(paths: Iterable[str]) -> bytes:
    """Joins paths as the input of a command that is run with -z --stdin."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def join_lines(object_ids: Iterable[str]) -> bytes:
    return "".join(f"{object_id}\n" for object_id in object_ids).encode()
