"""The demo's ACP agent. It has no model: it knows three commands, and really carries them out."""

import asyncio
import contextlib
import re
import secrets
import shlex
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema

HELP = """I am the demo agent, and I have **no model**. I can do three things in this directory:

- `list` shows the files
- `read README.md` shows one
- `run ls -l` runs a command, once you approve it

For a real agent behind this page, run `topicbus demo --agent opencode DIR`."""

_MAX_CHARS = 20_000
_MAX_FILES = 100
_COMMAND_TIMEOUT_S = 60
_LANGUAGES = {".py": "python", ".js": "javascript", ".md": "markdown", ".toml": "toml", ".html": "html"}
_OPTIONS = [
    schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
    schema.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
]


class DemoAgent:
    """Answers ACP requests. Its only state is the connection to the follower that started it."""

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        capabilities = schema.AgentCapabilities(load_session=True)
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION, agent_capabilities=capabilities
        )

    async def new_session(self, cwd: str, **_: Any) -> schema.NewSessionResponse:
        return schema.NewSessionResponse(session_id=secrets.token_hex(8))

    async def load_session(self, cwd: str, session_id: str, **_: Any) -> schema.LoadSessionResponse:
        return schema.LoadSessionResponse()  # This agent keeps no history, so it accepts any session id.

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        words = " ".join(block.text for block in prompt if isinstance(block, schema.TextContentBlock))
        match words.partition("\n\n")[0].split(maxsplit=1):  # topicbus appends notes after a blank line.
            case [verb, *_] if verb.lower() in ("list", "ls"):
                answer = _list_files()
            case [verb, name] if verb.lower() in ("read", "cat"):
                answer = _read_file(name.strip())
            case [verb, line] if verb.lower() == "run":
                answer = await self._run(session_id, line)
            case _:  # The prompt is free text, so anything else gets the help.
                answer = HELP
        block = schema.TextContentBlock(type="text", text=answer)
        chunk = schema.AgentMessageChunk(session_update="agent_message_chunk", content=block)
        await self._client.session_update(session_id=session_id, update=chunk)
        return schema.PromptResponse(stop_reason="end_turn")

    async def _run(self, session_id: str, line: str) -> str:
        try:
            command = shlex.split(line)
        except ValueError as error:
            return f"I cannot read that command: {error}."
        call = schema.ToolCallUpdate(
            tool_call_id=secrets.token_hex(4),
            title="Run a command",
            kind="execute",
            raw_input={"command": line},
        )
        reply = await self._client.request_permission(session_id=session_id, tool_call=call, options=_OPTIONS)
        if not isinstance(reply.outcome, schema.AllowedOutcome) or reply.outcome.option_id != "allow":
            return "Then I will not run it."
        running = schema.ToolCallStart(
            session_update="tool_call", tool_call_id=call.tool_call_id, title=line, status="in_progress"
        )
        await self._client.session_update(session_id=session_id, update=running)
        return await _execute(command)


def _list_files() -> str:
    here = Path.cwd()
    entries = sorted(entry for entry in here.iterdir() if not entry.name.startswith("."))
    lines = [f"- `{entry.name}{'/' * entry.is_dir()}`" for entry in entries[:_MAX_FILES]]
    lines += [f"- and {len(entries) - _MAX_FILES} more"] * (len(entries) > _MAX_FILES)
    return "\n".join([f"**{here.name}** holds:", *(lines or ["nothing"])])


def _read_file(name: str) -> str:
    try:
        path = Path(name).resolve()
        if not path.is_relative_to(Path.cwd()) or not path.is_file():
            return f"There is no file `{name}` in this directory. Try `list`."
        with path.open(errors="replace") as file:
            return _code_block(file.read(_MAX_CHARS + 1), _LANGUAGES.get(path.suffix, ""))
    except (OSError, ValueError) as error:
        return f"I cannot read `{name}`: {error}"


async def _execute(command: list[str]) -> str:
    """Runs a command, and kills it if it takes too long or prints too much. Returns a report in Markdown."""
    pipes = asyncio.subprocess
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipes.DEVNULL, stdout=pipes.PIPE, stderr=pipes.STDOUT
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
                return f"It exited with status {status}.\n\n{_code_block(output.decode(errors='replace'))}"
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    return f"It went on for too long, so I ended it.\n\n{_code_block(output.decode(errors='replace'))}"


def _code_block(text: str, language: str = "") -> str:
    """Wraps text in a Markdown code block, whose fence is longer than any run of backticks inside."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    shown = text[:_MAX_CHARS].rstrip() or "(nothing)"
    return f"{fence}{language}\n{shown}\n{fence}" + "\n\nThat is only the start." * (len(text) > _MAX_CHARS)


if __name__ == "__main__":
    asyncio.run(acp.run_agent(cast(acp.Agent, DemoAgent())))
