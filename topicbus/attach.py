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

# For this long after an approval was answered elsewhere, a typed answer may still have been meant for it.
_LATE_ANSWER_S = 30.0
_OPEN_APPROVAL_WAIT_S = 5.0
_NO_SUCH_OPTION = 99  # An index that the leader refuses as out of range.


class AttachedTerminal:
    """Prints one workspace's events, and turns typed lines into prompts and answers.

    It owns stdin and stdout while it runs, and remembers which approvals are open and what it has printed.
    """

    def __init__(self, client: Client, workspace: str) -> None:
        self._client = client
        self._workspace = workspace
        self._watch_begun = asyncio.Event()
        self._open_approvals: dict[str, Event] = {}
        self._approval_seen = asyncio.Event()
        self._answered_here: set[str] = set()
        self._answered_elsewhere: tuple[Event, float] | None = None  # The last such approval, and when.
        self._own_turns: list[str] = []  # Those prompted or answered from this terminal.
        self._ended_turns: set[str] = set()
        self._printed_answer = ""  # The running turn's answer, as far as it has been printed.
        self._printed_tools: set[str] = set()
        self._mid_line = False

    async def run(self, *, has_open_approval: bool) -> None:
        """Runs until Ctrl-D, or with piped input until the turns that it started have ended."""
        if sys.stdin.isatty():
            self._print_line("Type a prompt, /steer TEXT or /stop. Ctrl-D leaves, and the agent goes on.")
        await race(self._print_events(), self._read_input(has_open_approval))

    async def _print_events(self) -> None:
        async for event in self._client.watch(self._workspace, begun=self._watch_begun):
            self._handle_event(event)

    async def _read_input(self, has_open_approval: bool) -> None:
        # Send nothing before the watch begins: a quick turn could end unseen, and be awaited for ever.
        await self._watch_begun.wait()
        if has_open_approval:  # A piped answer that is read before its approval would be sent as a prompt.
            await wait_for_event(self._approval_seen, _OPEN_APPROVAL_WAIT_S)
        lines, had_input, first_error = _read_lines(), False, None
        while (line := await lines.get()) is not None:
            had_input = True
            try:
                await self._handle_line(line.strip())
            except (Rejected, Unreachable) as error:
                self._print_line(f"! {error}")
                first_error = first_error or error
        if sys.stdin.isatty():
            return
        # A pipe ends before its prompts are answered, so wait for them. With an empty pipe, watch for ever.
        while not (had_input and self._ended_turns.issuperset(self._own_turns)):
            await asyncio.sleep(0.05)
        if first_error:  # A script can only tell from the exit status that a line was refused.
            raise first_error

    async def _handle_line(self, line: str) -> None:
        missed = self._pop_missed_approval()
        approval = next(iter(self._open_approvals.values()), None)
        if line == "/stop":
            await self._client.stop(self._workspace)
        elif (words := line.split(maxsplit=1))[:1] == ["/steer"]:
            self._own_turns.append(await self._client.steer(self._workspace, "".join(words[1:])))
        elif missed and _parse_answer(missed, line) is not None:
            # A late "Allow" must not approve the agent's next request, so the user has to repeat it.
            effect = f"answer “{approval.text}”" if approval else "send it as a prompt"
            self._print_line(f"! Already answered: “{missed.text}”. Enter it again to {effect}.")
        elif approval and (answer := _parse_answer(approval, line)) is not None:
            self._answered_here.add(approval.request_id)
            await self._client.answer(approval.request_id, answer)
            self._own_turns.append(approval.turn_id)
        elif line:
            self._own_turns.append(await self._client.send(self._workspace, line))

    def _pop_missed_approval(self) -> Event | None:
        """Forgets the approval that was last answered elsewhere. Returns it, if that happened just now."""
        if self._answered_elsewhere is None:
            return None
        (approval, answered_at), self._answered_elsewhere = self._answered_elsewhere, None
        return approval if time.monotonic() - answered_at < _LATE_ANSWER_S else None

    def _handle_event(self, event: Event) -> None:
        match event.type:
            case "turn.requested" | "turn.amended":
                self._print_line("\n".join(f"> {line}" for line in event.text.splitlines()))
            case "turn.started" if event.successor:
                self._print_line("[sent to the running turn]")
            case "turn.started":
                self._printed_answer, self._printed_tools = "", set()
            case "turn.progress":
                for title in (step.title for step in event.tools if step.title not in self._printed_tools):
                    self._printed_tools.add(title)
                    self._print_line(f"· {title}")
                self._print_answer(event.text)
            case "request.opened":
                self._open_approvals[event.request_id] = event
                self._approval_seen.set()
                # What the agent said before is left out, since the turn's progress prints that.
                lines = [f"? {event.text}", event.reason, event.detail, _how_to_answer(event)]
                self._print_line("\n".join(filter(None, lines)))
            case "request.closed":
                approval = self._open_approvals.pop(event.request_id, None)
                if approval and event.request_id not in self._answered_here:
                    self._answered_elsewhere = (approval, time.monotonic())
                self._print_line(f"= {event.text}")
            case "turn.ended":
                self._ended_turns.add(event.turn_id)
                if event.successor and event.state != "moved":
                    return  # The turn that it steered has just been printed.
                if event.text:
                    self._print_answer(event.text, whole=True)
                self._print_line(f"[{event.state}] {event.detail}".rstrip())
            case "workspace.paused":
                self._print_line(f"[{event.text}] `topicbus workspace resume {event.workspace}` ends that.")
            case "workspace.resumed":
                self._print_line("[resumed]")
            case _:
                # The type is an open string, so that a newer leader can add events. Those left today (pins,
                # snoozes, a prompt moved ahead) are not part of the conversation.
                pass

    def _print_answer(self, text: str, *, whole: bool = False) -> None:
        """Prints the part of the answer that is new.

        Progress carries only the tail of a long answer. Once the tail no longer extends what was printed,
        nothing more is printed until the `whole` answer arrives.
        """
        if text.startswith(self._printed_answer):
            self._write(text.removeprefix(self._printed_answer))
            self._printed_answer = text
        elif whole:
            self._print_line(text)

    def _print_line(self, text: str) -> None:
        self._write("\n" * self._mid_line + text + "\n")

    def _write(self, text: str) -> None:
        if text:
            print(printable(text, keep="\n\t"), end="", flush=True)
            self._mid_line = not text.endswith("\n")


def _parse_answer(approval: Event, line: str) -> int | str | None:
    """Reads a line as an answer. Returns an option's index or free text, or None if it is no answer."""
    names = [name.casefold() for name in approval.options]
    if line.casefold() in names:
        return names.index(line.casefold())
    if approval.takes_text:
        return line or None
    if line.isdecimal() and len(line) < 3:
        return int(line) - 1 if int(line) else _NO_SUCH_OPTION  # Options are shown from 1.
    return None


def _how_to_answer(approval: Event) -> str:
    if approval.takes_text:
        return f"Type your answer, or one of: {', '.join(approval.options)}"
    return "  ".join(f"[{number}] {name}" for number, name in enumerate(approval.options, 1))


def _read_lines() -> asyncio.Queue[str | None]:
    """Starts reading stdin into a queue of lines, which ends with None.

    A thread does the reading, since stdin may be a regular file, which the event loop cannot watch.
    """
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str | None]()

    def read() -> None:
        # Read a duplicate: this thread would otherwise hold the lock of sys.stdin when Python exits.
        with open(os.dup(0), errors="replace") as stdin:
            for line in stdin:
                loop.call_soon_threadsafe(lines.put_nowait, line)
        loop.call_soon_threadsafe(lines.put_nowait, None)

    threading.Thread(target=read, daemon=True).start()
    return lines
