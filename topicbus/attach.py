"""`topicbus attach`: a workspace's conversation in a terminal, a line at a time."""

import asyncio
import os
import sys
import threading
import time

from topicbus.client import Client
from topicbus_protocol.messages import Event
from topicbus_shared.base.errors import Rejected, Unreachable
from topicbus_shared.base.text import printable
from topicbus_shared.base.waiting import race, wait_for_event

_LATE_ANSWER_S = 30.0


class AttachedTerminal:
    def __init__(self, client: Client, workspace: str) -> None:
        self._client = client
        self._workspace = workspace
        self._open: dict[str, Event] = {}
        self._watching = asyncio.Event()
        self._asked = asyncio.Event()
        self._answered_here: set[str] = set()
        # A request that was closed elsewhere, and when. An answer that is being typed may still mean it.
        self._overtaken: tuple[Event, float] | None = None
        self._sent: list[str] = []  # The turns that were prompted or answered from here.
        self._ended: set[str] = set()
        self._streamed = ""  # Of the running turn's answer.
        self._tools: set[str] = set()
        self._mid_line = False

    async def run(self, *, is_asking: bool) -> None:
        if sys.stdin.isatty():
            self._say("Type a prompt, or /stop. Ctrl-D leaves, and the agent goes on.")
        await race(self._watch(), self._listen(is_asking))

    async def _watch(self) -> None:
        async for event in self._client.watch(self._workspace, begun=self._watching):
            self._show(event)

    async def _listen(self, is_asking: bool) -> None:
        await self._watching.wait()  # Or a quick turn could end unseen, and this would never exit.
        if is_asking:  # Or a piped answer would be read before its request, and pass for a prompt.
            await wait_for_event(self._asked, 5)
        lines, count, refusal = _read_lines(), 0, None
        while (line := await lines.get()) is not None:
            count += 1
            try:
                await self._take(line.strip())
            except (Rejected, Unreachable) as error:
                self._say(f"! {error}")
                refusal = refusal or error
        # Input from a pipe ends before its answers do. With none at all, this only watches.
        while not sys.stdin.isatty() and not (count and self._ended.issuperset(self._sent)):
            await asyncio.sleep(0.05)
        if refusal and not sys.stdin.isatty():  # A script has only the exit status to go by.
            raise refusal

    async def _take(self, line: str) -> None:
        overtaken, self._overtaken = self._overtaken, None
        request = next(iter(self._open.values()), None)
        if line == "/stop":
            await self._client.stop(self._workspace)
        elif (
            overtaken
            and time.monotonic() - overtaken[1] < _LATE_ANSWER_S
            and _parse_answer(overtaken[0], line) is not None
        ):
            meant = f"answer “{request.text}”" if request else "send it as a prompt"
            self._say(f"! Already answered: “{overtaken[0].text}”. Enter it again to {meant}.")
        elif request and (answer := _parse_answer(request, line)) is not None:
            self._answered_here.add(request.request_id)
            await self._client.answer(request.request_id, answer)
            self._sent.append(request.turn_id)
        elif line:
            self._sent.append(await self._client.send(self._workspace, line))

    def _show(self, event: Event) -> None:
        match event.type:
            case "turn.requested" | "turn.amended":
                self._say("\n".join(f"> {line}" for line in event.text.splitlines()))
            case "turn.started":
                self._streamed, self._tools = "", set()
            case "turn.progress":
                for title in (step.title for step in event.tools if step.title not in self._tools):
                    self._tools.add(title)
                    self._say(f"· {title}")
                self._stream(event.text)
            case "request.opened":
                self._open[event.request_id] = event
                self._asked.set()
                self._say("\n".join(filter(None, [f"? {event.text}", event.detail, _how_to_answer(event)])))
            case "request.closed":
                if (
                    closed := self._open.pop(event.request_id, None)
                ) and event.request_id not in self._answered_here:
                    self._overtaken = (closed, time.monotonic())
                self._say(f"= {event.text}")
            case "turn.ended":
                self._ended.add(event.turn_id)
                if event.text:
                    self._stream(event.text, whole=True)
                self._say(f"[{event.state}] {event.detail}".rstrip())

    def _stream(self, text: str, *, whole: bool = False) -> None:
        """Progress holds only the end of a long answer, so streaming stops there and the end catches up."""
        if text.startswith(self._streamed):
            self._write(text.removeprefix(self._streamed))
            self._streamed = text
        elif whole:
            self._say(text)

    def _say(self, text: str) -> None:
        self._write("\n" * self._mid_line + text + "\n")

    def _write(self, text: str) -> None:
        if text:
            print(printable(text, keep="\n\t"), end="", flush=True)
            self._mid_line = not text.endswith("\n")


def _parse_answer(request: Event, line: str) -> int | str | None:
    names = [name.casefold() for name in request.options]
    if line.casefold() in names:
        return names.index(line.casefold())
    if request.takes_text:
        return line or None
    return (int(line) or 100) - 1 if line.isdecimal() and len(line) < 3 else None


def _how_to_answer(request: Event) -> str:
    if request.takes_text:
        return f"Type your answer, or one of: {', '.join(request.options)}"
    return "  ".join(f"[{number}] {name}" for number, name in enumerate(request.options, 1))


def _read_lines() -> asyncio.Queue[str | None]:
    """None marks the end. A thread reads, since stdin may be a file, which the loop cannot watch."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str | None]()

    def read() -> None:
        # Not sys.stdin, whose lock this thread would still hold when the interpreter exits.
        with open(os.dup(0), errors="replace") as stdin:
            for line in stdin:
                loop.call_soon_threadsafe(lines.put_nowait, line)
        loop.call_soon_threadsafe(lines.put_nowait, None)

    threading.Thread(target=read, daemon=True).start()
    return lines
