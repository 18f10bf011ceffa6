"""What the demo's agent really does on this machine. Each tool reports in Markdown."""

import asyncio
import contextlib
import os
import signal
from pathlib import Path

from topicbus_shared.base.text import backticks_around, plural

_MAX_CHARS = 20_000
_MAX_FILES = 100
_COMMAND_TIMEOUT_S = 60
_LANGUAGES = {".py": "python", ".js": "javascript", ".md": "markdown", ".toml": "toml", ".html": "html"}


def acknowledge(files: list[Path]) -> str:
    lines = [f"- `{file.name}`, {plural(file.stat().st_size, 'byte')}" for file in files]
    return "\n".join([f"I got {plural(len(files), 'file')}:", *lines])


def files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*") if file.is_file())


def list_files() -> str:
    here = Path.cwd()
    entries = sorted(entry for entry in here.iterdir() if not entry.name.startswith("."))
    lines = [f"- `{entry.name}{'/' * entry.is_dir()}`" for entry in entries[:_MAX_FILES]]
    lines += [f"- and {len(entries) - _MAX_FILES} more"] * (len(entries) > _MAX_FILES)
    return "\n".join([f"**{here.name}** holds:", *(lines or ["nothing"])])


def read_file(name: str) -> str:
    try:
        path = Path(name).resolve()
        if not path.is_relative_to(Path.cwd()) or not path.is_file():
            return f"There is no file `{name}` in this directory. Try `list`."
        with path.open(errors="replace") as file:
            return code_block(file.read(_MAX_CHARS + 1), _LANGUAGES.get(path.suffix, ""))
    except (OSError, ValueError) as error:
        return f"I cannot read `{name}`: {error}"


async def execute(line: str) -> str:
    """Runs a line in a shell, and kills all that it started if it takes too long or prints too much."""
    pipes = asyncio.subprocess
    try:
        process = await asyncio.create_subprocess_shell(
            line, stdin=pipes.DEVNULL, stdout=pipes.PIPE, stderr=pipes.STDOUT, start_new_session=True
        )
    except (OSError, ValueError) as error:
        return f"I cannot run that: {error}"
    assert process.stdout is not None
    output = b""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_COMMAND_TIMEOUT_S):
            while len(output) <= _MAX_CHARS and (chunk := await process.stdout.read(4096)):
                output += chunk
            if len(output) <= _MAX_CHARS:
                status = await process.wait()
                return f"It exited with status {status}.\n\n{code_block(output.decode(errors='replace'))}"
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    return f"It went on for too long, so I ended it.\n\n{code_block(output.decode(errors='replace'))}"


async def git(*arguments: str) -> tuple[int, str]:
    """Returns git's exit status and its output."""
    pipes = asyncio.subprocess
    process = await asyncio.create_subprocess_exec(
        "git", *arguments, stdin=pipes.DEVNULL, stdout=pipes.PIPE, stderr=pipes.STDOUT
    )
    output, _ = await process.communicate()
    return await process.wait(), output.decode(errors="replace")


def code_block(text: str, language: str = "") -> str:
    """Wraps text in a Markdown code block, whose fence is longer than any run of backticks inside."""
    fence = backticks_around(text)
    shown = text[:_MAX_CHARS].rstrip() or "(nothing)"
    return f"{fence}{language}\n{shown}\n{fence}" + "\n\nThat is only the start." * (len(text) > _MAX_CHARS)
