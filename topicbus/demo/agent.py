"""The demo's ACP agent. It has no model, but it uses the protocol as real agents do.

Its argument is a directory for what must outlive its process. With "hasty" after that, its edits have bugs.
"""

import asyncio
import contextlib
import os
import secrets
import signal
import sys
from collections import deque
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Literal, assert_never, cast

import acp
from acp import schema

from topicbus.demo import tools, victims
from topicbus.demo.coding import Coder
from topicbus.demo.edits import Files
from topicbus.demo.prompts import DemoPrompt, Verb, read_prompt, seconds_in
from topicbus_shared.base.errors import TopicbusError
from topicbus_shared.base.text import clip
from topicbus_shared.base.waiting import wait_for_event

HELP = """I am the demo agent, and I have **no model**. Write one of these:

- `tour` leads from a change to a pull request
- `list` shows the files, and `read README.md` shows one
- `run ls -l` runs a command, once you approve it
- `work` keeps me busy for 30 s. Meanwhile, send more prompts, /stop, or `/steer list`
- `background` starts a job, and I come back by myself when it ends
- `limit` acts out a usage limit, which pauses this workspace for 20 s
- `kill leader`, `kill follower` or `kill agent` really kills that process.

You can also send me a file, or reply to a message.

For a real agent behind this page, run `topicbus demo --agent opencode DIR`."""

TOUR = """Send these in the topic **api**, one at a time:

1. `break the rounding`, then hand me the failed check
2. `/race demo hasty: add coupons`, then compare, and keep one
3. `/ship Add coupons`, up to a pull request
4. `/run git log --oneline` and /status
5. `/branch idea`, and in its topic `note hello`, /ship and /merge

For a conflict, also `note` and /ship in **api** before that /merge. \
Pushes stay on this machine, and pull requests are stand-ins."""

_WORK_S = 30
_WORK_STEPS = ("Look around", "Think it over", "Write it up")
_JOB_S = 8
_LIMIT_S = 20
_WAKE_DELAY_S = 0.5  # Text that follows a turn's end more closely would join that turn's answer.
_REASON_WAIT_S = 1.0  # A reply to a request rejects it, and only then steers the turn with its words.
_QUOTE_CHARS = 200
_CONTEXT_CHARS = 50_000  # The make-believe context holds the prompts and answers since the agent started.
_ASK_MODE = "ask"
_MODES = [
    schema.SessionMode(id="edit", name="Accept edits"),
    schema.SessionMode(id=_ASK_MODE, name="Ask first"),
]
_MODEL = schema.SessionConfigOptionSelect(
    type="select",
    id="model",
    name="Model",
    category="model",
    current_value="none",
    options=[schema.SessionConfigSelectOption(value="none", name="none")],
)
_OPTIONS = [
    schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
    schema.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
]


class DemoAgent:
    """Answers ACP requests. It owns the running turn, the messages that steer it, and the background jobs."""

    def __init__(self, state: Path, *, is_hasty: bool) -> None:
        self._state = state
        self._coder = Coder(self._may_write, is_hasty=is_hasty)
        self._mode = _MODES[0].id
        self._context_chars = 0
        self._session_id = ""
        self._turn: asyncio.Task[None] | None = None
        self._speaking = asyncio.Lock()  # A job that ends during a turn waits for this.
        self._steering: deque[str] = deque()
        self._steered = asyncio.Event()  # Set while a steering message waits.
        self._jobs: set[asyncio.Task[None]] = set()

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=schema.AgentCapabilities(load_session=True),
            field_meta={"steering": {"supported": True}},
        )

    async def new_session(self, cwd: str, **_: Any) -> schema.NewSessionResponse:
        self._context_chars = 0
        return schema.NewSessionResponse(
            session_id=secrets.token_hex(8), modes=self._modes(), config_options=[_MODEL]
        )

    async def load_session(self, cwd: str, session_id: str, **_: Any) -> schema.LoadSessionResponse:
        """This agent keeps no history, so it accepts any session id."""
        return schema.LoadSessionResponse(modes=self._modes(), config_options=[_MODEL])

    async def set_session_mode(self, mode_id: str, **_: Any) -> schema.SetSessionModeResponse:
        self._mode = mode_id
        return schema.SetSessionModeResponse()

    async def set_config_option(self, **_: Any) -> schema.SetSessionConfigOptionResponse:
        return schema.SetSessionConfigOptionResponse(config_options=[_MODEL])

    def _modes(self) -> schema.SessionModeState:
        return schema.SessionModeState(current_mode_id=self._mode, available_modes=_MODES)

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        self._session_id = session_id
        self._steering.clear()
        self._steered.clear()
        text = "\n\n".join(block.text for block in prompt if isinstance(block, schema.TextContentBlock))
        turn = self._turn = asyncio.create_task(self._take_turn(text))
        await asyncio.wait([turn])
        if turn.cancelled():
            return schema.PromptResponse(stop_reason="cancelled")
        turn.result()
        return schema.PromptResponse(stop_reason="end_turn")

    async def cancel(self, session_id: str, **_: Any) -> None:
        if self._turn is not None:
            self._turn.cancel()

    async def ext_method(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        if method != "session/steering":
            raise acp.RequestError.method_not_found(method)
        if self._turn is None or self._turn.done():
            return {"outcome": "promptRequired"}
        self._steering.append("\n\n".join(block.get("text", "") for block in params["prompt"]))
        self._steered.set()
        return {"outcome": "injected"}

    async def _take_turn(self, text: str) -> None:
        async with self._speaking:
            await self._answer(read_prompt(text))
            while self._steering:
                added = read_prompt(self._steering.popleft())
                if not self._steering:
                    self._steered.clear()
                await self._say(f"While I worked, you added:\n{_excerpt(added.words or added.quote)}")
                if added.verb or added.folders:
                    await self._answer(added)
            self._context_chars += len(text)
            used = min(self._context_chars, _CONTEXT_CHARS // 2)  # A fuller context would be warned of.
            await self._update(
                schema.UsageUpdate(session_update="usage_update", used=used, size=_CONTEXT_CHARS)
            )

    async def _answer(self, prompt: DemoPrompt) -> None:
        was_limited = self._end_limit()
        files = [file for folder in prompt.folders for file in tools.files_in(folder)]
        if files:
            await self._say(tools.acknowledge(files))
        # A bare `read` or `run` is about the file that came with it, or the message that it replies to.
        argument = prompt.argument or (str(files[0]) if files else prompt.quote.strip("`\n"))
        match prompt.verb:
            case None if prompt.quote:
                await self._say(f"You mean this:\n{_excerpt(prompt.quote)}")
                await self._say("A model would take it from there. I only know the words in `help`.")
            case None if files:
                await self._say("To have me show a text file, send it with the caption `read`.")
            case None | Verb.HELP:
                await self._say(HELP)
            case Verb.LIST:
                await self._say(tools.list_files())
            case Verb.READ:
                await self._say(tools.read_file(argument) if argument else "Which file? Try `list`.")
            case Verb.RUN:
                await self._say(await self._run(argument) if argument else "What? Try `run ls -l`.")
            case Verb.WORK:
                await self._say(await self._work(seconds_in(prompt.argument, _WORK_S)))
            case Verb.BACKGROUND:
                await self._say(self._start_job(seconds_in(prompt.argument, _JOB_S)))
            case Verb.LIMIT if was_limited:
                await self._say("The limit is over, so I can answer again.")
            case Verb.LIMIT:
                raise self._begin_limit(seconds_in(prompt.argument, _LIMIT_S))
            case Verb.KILL:
                await self._kill(prompt)
            case Verb.TOUR:
                await self._say(TOUR)
            case Verb.ADD:
                await self._say(await self._coder.add(prompt.argument))
            case Verb.BREAK:
                await self._say(await self._coder.break_rounding())
            case Verb.FIX:
                await self._say(await self._coder.fix())
            case Verb.NOTE:
                await self._say(await self._coder.note(prompt.argument))
            case Verb.MERGE:
                await self._say(await self._coder.merge(prompt.argument))
            case _:
                assert_never(prompt.verb)

    async def _run(self, line: str) -> str:
        call = schema.ToolCallUpdate(
            tool_call_id=secrets.token_hex(4),
            title="Run a command",
            kind="execute",
            raw_input={"command": line},
        )
        if not await self._is_allowed(call):
            return "Then I will not run it."
        async with self._tool_call(line, call.tool_call_id):
            return await tools.execute(line)

    async def _may_write(self, before: Files, after: Files) -> bool:
        if self._mode != _ASK_MODE:
            return True
        call = schema.ToolCallUpdate(
            tool_call_id=secrets.token_hex(4),
            title=f"Edit {', '.join(after)}",
            kind="edit",
            content=[
                schema.FileEditToolCallContent(
                    type="diff", path=name, new_text=text, old_text=before.get(name)
                )
                for name, text in after.items()
            ],
        )
        return await self._is_allowed(call)

    async def _is_allowed(self, call: schema.ToolCallUpdate) -> bool:
        reply = await self._client.request_permission(
            session_id=self._session_id, tool_call=call, options=_OPTIONS
        )
        if isinstance(reply.outcome, schema.AllowedOutcome) and reply.outcome.option_id == "allow":
            return True
        await wait_for_event(self._steered, _REASON_WAIT_S)
        return False

    async def _work(self, seconds: int) -> str:
        """Passes the time in steps that the preview shows, until a message steers the turn."""
        step_s = seconds / len(_WORK_STEPS)
        for index in range(len(_WORK_STEPS)):
            await self._update(_plan(index))
            async with self._tool_call(f"Wait {step_s:.0f} s", secrets.token_hex(4)):
                if await wait_for_event(self._steered, step_s):
                    return f"I changed course at step {index + 1} of {len(_WORK_STEPS)}."
        return f"I looked busy for {seconds} s. Next time, send `/steer list` meanwhile."

    def _start_job(self, seconds: int) -> str:
        async def job() -> None:
            await asyncio.sleep(seconds)
            async with self._speaking:
                await asyncio.sleep(_WAKE_DELAY_S)
                await self._say(f"The background job has ended, after {seconds} s. I woke up to tell you.")

        task = asyncio.create_task(job())
        self._jobs.add(task)
        task.add_done_callback(self._jobs.discard)
        return f"I started a background job, which just waits for {seconds} s. Go on writing meanwhile."

    @property
    def _limit_file(self) -> Path:
        """Exists from a limit until the next prompt, so that its rerun succeeds, also after a kill."""
        return self._state / f"{self._session_id}.limit"

    def _begin_limit(self, seconds: int) -> acp.RequestError:
        self._limit_file.touch()
        return acp.RequestError(
            429, f"The demo's make-believe usage limit is reached. Try again in {seconds}s."
        )

    def _end_limit(self) -> bool:
        was_limited = self._limit_file.exists()
        self._limit_file.unlink(missing_ok=True)
        return was_limited

    async def _kill(self, prompt: DemoPrompt) -> None:
        name = next((name for name in victims.WHAT_FOLLOWS if name in prompt.argument.lower()), None)
        if name is None:
            await self._say("Which one? Write `kill leader`, `kill follower` or `kill agent`.")
        elif not prompt.starts_with_verb:  # Continue must not repeat what the cut turn has done.
            await self._say(
                f"I am here, and have nothing to finish. To kill the {name}, write `kill {name}`."
            )
        else:
            try:
                pid = await asyncio.to_thread(victims.find_pid, name)
            except TopicbusError as error:
                await self._say(str(error))
                return
            await self._say(f"Killing the {name}, pid {pid}. {victims.WHAT_FOLLOWS[name]}")
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    @contextlib.asynccontextmanager
    async def _tool_call(self, title: str, call_id: str) -> AsyncIterator[None]:
        await self._update(
            schema.ToolCallStart(
                session_update="tool_call", tool_call_id=call_id, title=title, status="in_progress"
            )
        )
        yield
        await self._update(
            schema.ToolCallProgress(
                session_update="tool_call_update", tool_call_id=call_id, status="completed"
            )
        )

    async def _say(self, text: str) -> None:
        self._context_chars += len(text)
        await self._update(
            schema.AgentMessageChunk(
                session_update="agent_message_chunk",
                content=schema.TextContentBlock(type="text", text=text),
                message_id=secrets.token_hex(4),  # A new id starts a new paragraph.
            )
        )

    async def _update(self, update: Any) -> None:
        await self._client.session_update(session_id=self._session_id, update=update)


def _plan(current: int) -> schema.AgentPlanUpdate:
    def status(index: int) -> Literal["pending", "in_progress", "completed"]:
        return "completed" if index < current else "in_progress" if index == current else "pending"

    entries = [
        schema.PlanEntry(content=step, priority="medium", status=status(index))
        for index, step in enumerate(_WORK_STEPS)
    ]
    return schema.AgentPlanUpdate(session_update="plan", entries=entries)


def _excerpt(text: str) -> str:
    return "> " + clip(" ".join(text.split()), _QUOTE_CHARS)


if __name__ == "__main__":
    agent = DemoAgent(Path(sys.argv[1]), is_hasty="hasty" in sys.argv[2:])
    asyncio.run(acp.run_agent(cast(acp.Agent, agent)))
