"""Runs git with no shell, and none of the variables that could point it at another repository.

`git` is for topicbus's own reading and bookkeeping, and runs no hooks. `git_as_user` and `run_as_user` are
for what the user would otherwise type: their identity, hooks and logins apply, and nothing may prompt.
Each runs in the workspace's sandbox, if it has one, unless it is `outside`: see `confinement.py`.
"""

import asyncio
import contextlib
import os
import re
import signal
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from topicbus_follower.git import confinement
from topicbus_follower.git.confinement import Purpose
from topicbus_follower.git.layout import is_checkout
from topicbus_follower.sandbox import SandboxError, Wrapped
from topicbus_follower.shell_command import KEPT_OUTPUT_BYTES, readable
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.sizes import MIB
from topicbus_shared.base.text import clip
from topicbus_shared.process.signals import signal_group

REPOSITORY_VARIABLES = (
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
_MAX_BYTES = 64 * MIB

USER_TIMEOUT_S = 240.0  # It leaves an action the time to find out, and say, what became of the command.
NO_PROMPT = "Nobody can answer a prompt from here"
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",  # Set but empty, it overrides core.askPass and SSH_ASKPASS too.
    "SSH_ASKPASS": "false",  # For an ssh that is too old for the next.
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_EDITOR": ":",
    "GIT_SEQUENCE_EDITOR": ":",
    "GIT_MERGE_AUTOEDIT": "no",
    "GIT_PAGER": "cat",
    "PAGER": "cat",
    "LANGUAGE": "en",  # Causes are recognised by their words. Unlike LC_ALL, it leaves hooks their encoding.
}
_GPG_WITHOUT_PROMPT = Path(__file__).with_name("gpg-no-prompt")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]+@")
_GRACE_S = 2.0


class GitError(Rejected):
    """Git failed, or could not be run. The message is for the user."""


class UserRun(NamedTuple):
    """How a program that ran as the user ended."""

    status: int | None  # None if it was ended for its time or the size of its output.
    stdout: bytes  # To parse, and never to show.
    output: str  # To show: the end of stdout, then of stderr, with no secrets and no URL's login.

    @property
    def succeeded(self) -> bool:
        return self.status == 0


def is_in_repository(directory: Path) -> bool:
    return any(
        is_checkout(each) or os.path.islink(f"{each}/.git") for each in (directory, *directory.parents)
    )


async def git(
    cwd: Path,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    max_bytes: int = _MAX_BYTES,
    hooks: bool = False,
    outside: bool = False,
    pass_fds: Sequence[int] = (),
) -> bytes:
    """Runs git as `run` does."""
    command = ("git", *_COMMON_OPTIONS, *(() if hooks else _NO_HOOKS), *arguments)
    name = f"git {arguments[0]}"
    purpose = Purpose.OUTSIDE if outside else Purpose.USER if hooks else Purpose.BOOKKEEPING
    return await run(
        cwd, name, command, purpose, env=env, stdin=stdin, max_bytes=max_bytes, pass_fds=pass_fds
    )


async def run(
    cwd: Path,
    name: str,
    command: Sequence[str],
    purpose: Purpose = Purpose.USER,
    *,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    max_bytes: int = _MAX_BYTES,
    pass_fds: Sequence[int] = (),
) -> bytes:
    """Runs a program and returns its output. Raises `GitError`, which calls it `name`, if it fails.

    Once the output is longer than `max_bytes`, the program is ended and the output so far is returned.
    """
    pipe = asyncio.subprocess.PIPE
    streams = (pipe if stdin else asyncio.subprocess.DEVNULL, pipe, pipe)
    process = await _start(name, _prepare(command, cwd, env or {}, purpose), cwd, streams, pass_fds)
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
            signal_group(process.pid, signal.SIGTERM)


async def git_as_user(
    cwd: Path,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    outside: bool = False,
) -> UserRun:
    """Runs git as `run_as_user` does, with the repository's hooks."""
    options, env = [*_COMMON_OPTIONS, "-c", "credential.interactive=false"], dict(env or {})
    if os.access(_GPG_WITHOUT_PROMPT, os.X_OK):
        with contextlib.suppress(GitError):  # None is set.
            asked = ("--path", "--get-regexp", r"^gpg\.(openpgp\.)?program$")
            programs = await git(cwd, "config", "-z", *asked, outside=outside)
            env["TOPICBUS_GPG"] = split_nul(programs)[-1].partition("\n")[2]
        options += ["-c", f"gpg.program={_GPG_WITHOUT_PROMPT}"]
    return await run_as_user(cwd, ("git", *options, *arguments), env=env, stdin=stdin, outside=outside)


async def run_as_user(
    cwd: Path,
    command: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    outside: bool = False,
) -> UserRun:
    """Runs a program with no terminal, for at most `USER_TIMEOUT_S`. Raises `GitError` if it cannot start.

    By the time this returns or is cancelled, the program has exited. If the follower is killed, the
    journal's next owner ends the program, by its marker, before any action is resumed.
    """
    purpose = Purpose.OUTSIDE if outside else Purpose.USER
    wrapped = _prepare(command, cwd, {**_NO_PROMPTS, **(env or {})}, purpose)
    # Files and not pipes: a daemon that git starts, such as an ssh master, would hold a pipe open.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(stdin)
        given.seek(0)
        process = await _start(command[0], wrapped, cwd, (given, out, err))
        deadline = time.monotonic() + USER_TIMEOUT_S
        try:
            while not await _exits_within(process, 0.2):
                if time.monotonic() > deadline or _size(out) + _size(err) > _MAX_BYTES:
                    break
            status = process.returncode
        finally:
            if process.returncode is None:
                await _end_group(process)
        output = "\n".join(filter(None, map(_end_of_output, (out, err))))
        return UserRun(status, os.pread(out.fileno(), KEPT_OUTPUT_BYTES, 0), output)


def without_logins(text: str) -> str:
    """Removes the user name and password from each URL. A token may stand in place of either."""
    return _URL_LOGIN.sub("", text)


def _prepare(command: Sequence[str], cwd: Path, added: Mapping[str, str], purpose: Purpose) -> Wrapped:
    env = {key: value for key, value in os.environ.items() if key not in REPOSITORY_VARIABLES} | dict(added)
    try:
        return confinement.prepare(command, cwd, env, purpose)
    except SandboxError as error:
        raise GitError(str(error)) from None


async def _start(
    name: str, wrapped: Wrapped, cwd: Path, streams: Sequence[int | IO[bytes]], pass_fds: Sequence[int] = ()
) -> asyncio.subprocess.Process:
    """Starts a program in a process session of its own. `streams` are its stdin, stdout and stderr."""
    (command, env), (stdin, stdout, stderr) = wrapped, streams
    try:
        return await asyncio.create_subprocess_exec(
            *command,
            cwd=cwd,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=pass_fds,
            start_new_session=True,
        )
    except OSError as error:
        raise GitError(f"Cannot run {name} in {cwd}: {error.strerror}.") from None


async def _exits_within(process: asyncio.subprocess.Process, timeout_s: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await process.wait()
    return process.returncode is not None


async def _end_group(process: asyncio.subprocess.Process) -> None:
    """Ends a program and its hooks. SIGTERM comes first, which lets git remove its lock files."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        signal_group(process.pid, number)
        await _exits_within(process, _GRACE_S)


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _end_of_output(file: IO[bytes]) -> str:
    start = max(0, _size(file) - KEPT_OUTPUT_BYTES)
    return without_logins(readable(os.pread(file.fileno(), KEPT_OUTPUT_BYTES, start), "", was_cut=start > 0))


async def git_text(cwd: Path, *arguments: str) -> str:
    """Runs git, and returns its output as text without the final newline."""
    return os.fsdecode(await git(cwd, *arguments)).removesuffix("\n")


async def git_text_or_empty(cwd: Path, *arguments: str) -> str:
    """Runs a git command that fails when the answer is "none"."""
    with contextlib.suppress(GitError):
        return await git_text(cwd, *arguments)
    return ""


def split_nul(output: bytes) -> list[str]:
    """Splits the output of a command that was run with -z."""
    return os.fsdecode(output).split("\0")[:-1]


def join_nul(paths: Iterable[str]) -> bytes:
    """Joins paths as the input of a command that is run with -z --stdin."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def join_lines(object_ids: Iterable[str]) -> bytes:
    return "".join(f"{object_id}\n" for object_id in object_ids).encode()
