"""Prints a workspace's events and notices, and passes typed lines on. The leader runs the slash commands."""

import asyncio
import contextlib
import os
import secrets
import shutil
import sys
import threading
import time
from collections.abc import Callable

from msgspec.structs import replace

from topicbus.attach.questions import EnterAgain, OpenQuestions, TypedAnswer
from topicbus.client import Client, sendable_text, watch_pages
from topicbus_leader import api
from topicbus_protocol.items import INTERIM_REF
from topicbus_protocol.messages import Event, EventPage, InputResult, TerminalInput, TerminalNotice, Watch
from topicbus_shared.base.errors import Incompatible, Rejected, TopicbusError
from topicbus_shared.base.naming import shell_word
from topicbus_shared.base.text import excerpt, printable
from topicbus_shared.base.waiting import race, wait_for_event
from topicbus_shared.bus.requests import request
from topicbus_shared.config.home import Home

_OPEN_APPROVAL_WAIT_S = 5.0
_RESULT_WAIT_S = 60.0  # A pipe waits this long for a command's result, which may need the agent to start.
_RUNNING_WAIT_S = 3600.0  # And this much longer once it is told that a shell command runs.
_UPGRADE = "Upgrade the leader and restart it."
_OLD_LEADER = (
    "The leader is older than this program. Of the bot's commands only /stop and /steer work here, and "
    f"notices and files show only in the topic. {_UPGRADE}"
)


class _NoResult(TopicbusError):
    """A piped command's result has not come, so no further line can be read safely."""


class AttachedTerminal:
    """Prints one workspace's events and notices, and turns typed lines into prompts, answers and commands.

    It owns stdin and stdout while it runs, and remembers what it has printed.
    """

    def __init__(self, home: Home, client: Client, workspace: str) -> None:
        self._home = home
        self._client = client
        self._workspace = workspace
        self._number = 1 + secrets.randbits(52)  # Replies to this terminal's commands are addressed to it.
        self._questions = OpenQuestions()
        self._watch_begun = asyncio.Event()
        self._page_printed = asyncio.Event()
        # It is held during a command too, so that a press's result is printed before what follows from it.
        self._printing = asyncio.Lock()
        self._is_leader_old = False
        self._notice_cursor = 0
        self._results = 0  # Counts the notices and endings printed, since either may be a command's result.
        self._interims = 0  # Counts the notices that say that a result is still to come.
        self._awaits_change = False  # A button was pressed here, and its notice has not changed since.
        self._last_toast = ""
        self._own_turns: list[str] = []  # Those prompted or answered from this terminal.
        self._ended_turns: set[str] = set()
        self._printed_answer = ""  # The running turn's answer, as far as it has been printed.
        self._printed_tools: set[str] = set()
        self._mid_line = False
        self._first_error: TopicbusError | None = None

    async def run(self, *, has_open_approval: bool, pause: Event | None) -> None:
        """Runs until Ctrl-D, or with piped input until the turns that it started have ended.

        `pause` is one that began earlier, which the leader's events would not show.
        """
        if sys.stdin.isatty():
            self._print_line("Type a prompt, or /help for commands. Ctrl-D leaves, and the agent goes on.")
        if pause:
            self._handle_event(pause)
        await race(self._print_pages(), self._read_input(has_open_approval))

    async def _print_pages(self) -> None:
        async for page in watch_pages(self._home, Watch(self._workspace, terminal=self._number)):
            async with self._printing:
                await self._print_page(page)
            self._watch_begun.set()
            self._page_printed.set()

    async def _print_page(self, page: EventPage) -> None:
        was_old, self._is_leader_old = self._is_leader_old, page.notice_cursor is None
        if self._is_leader_old and not was_old:
            print(f"! {_OLD_LEADER}", file=sys.stderr, flush=True)
        for event in page.events:
            self._handle_event(event)
        for notice in page.notices:
            if notice.verdict is None:
                await self._print_notice(notice)
            else:
                self._print_change(notice)
        self._notice_cursor = page.notice_cursor or self._notice_cursor

    async def _wait_until(self, is_printed: Callable[[], object], timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        while not is_printed():
            self._page_printed.clear()
            if not await wait_for_event(self._page_printed, deadline - time.monotonic()):
                return False
        return True

    async def _read_input(self, has_open_approval: bool) -> None:
        # Send nothing before the watch begins: a quick turn could end unseen, and be awaited for ever.
        await self._watch_begun.wait()
        if has_open_approval:  # A piped answer that is read before its approval would be sent as a prompt.
            await self._wait_until(lambda: self._questions.approval, _OPEN_APPROVAL_WAIT_S)
        lines, had_input = _read_lines(), False
        while (line := await lines.get()) is not None:
            had_input = True
            try:
                await self._handle_line(line.strip())
            except TopicbusError as error:
                self._print_line(f"! {error}")
                self._first_error = self._first_error or error
                if isinstance(error, _NoResult):  # The next line may be the answer to a question not asked.
                    raise
        if sys.stdin.isatty():
            return
        # A pipe ends before its prompts are answered, so wait for them. With an empty pipe, watch for ever.
        while not (had_input and self._ended_turns.issuperset(self._own_turns)):
            self._page_printed.clear()
            await self._page_printed.wait()
        if self._first_error:  # A script can only tell from the exit status that a line was refused.
            raise self._first_error

    async def _handle_line(self, line: str) -> None:
        prompt = await self._try_as_command(line) if line.startswith("/") else line
        if prompt is None:
            return
        had_offer = self._questions.offer is not None
        match self._questions.read(line, time.monotonic()):
            case EnterAgain(reason):
                raise Rejected(reason)
            case TypedAnswer(Event() as approval, answer):
                await self._client.answer(approval.request_id, answer)
                self._own_turns.append(approval.turn_id)
            case TypedAnswer(TerminalNotice() as notice, int(index)):
                await self._send_input(button=notice.buttons[index].data)
            case TypedAnswer(TerminalNotice() as notice, str(words)):
                await self._send_input(words, reply_to=notice.ref)
            case _:
                if had_offer:
                    self._repeat_approval()
                if prompt:
                    self._own_turns.append(await self._client.send(self._workspace, prompt))

    async def _try_as_command(self, line: str) -> str | None:
        """Has the leader run the line. Returns what the agent should get instead, if it is no command."""
        if not self._is_leader_old:
            with contextlib.suppress(Incompatible):  # An older one has just taken over.
                return (await self._send_input(line)).prompt or None
        return await self._try_with_old_leader(line)

    async def _try_with_old_leader(self, line: str) -> str | None:
        if (command := api.parse_own_command(line)) is None:
            return api.unescape(line) or line
        if command.name == "stop" and not command.argument:
            await self._client.stop(self._workspace)
        elif command.name == "steer":
            self._own_turns.append(await self._client.steer(self._workspace, command.argument))
        else:
            raise Rejected(
                f"The leader is too old to take /{command.name} from here. Send it in the topic. {_UPGRADE}"
            )
        return None

    async def _send_input(self, text: str = "", *, button: str = "", reply_to: str = "") -> InputResult:
        message = TerminalInput(
            secrets.token_hex(8), self._workspace, self._number, sendable_text(text), button, reply_to
        )
        async with self._printing:
            results_before, interims_before = self._results, self._interims
            result = await request(self._home, message, InputResult)
            if not (result.prompt or button or reply_to):
                self._questions.command_typed()
            if result.text:
                self._print_line(f"= {result.text}")
            self._last_toast, self._awaits_change = result.text, bool(button)
        if result.turn_id:
            self._own_turns.append(result.turn_id)
        if result.is_refused:
            self._first_error = self._first_error or Rejected(result.text or "A command was refused.")

        def has_result() -> bool:
            has_later_result = not result.is_pending or self._results > results_before
            return self._notice_cursor >= result.notice_cursor and has_later_result

        # A pipe's next line may answer a question that this one brings.
        if sys.stdin.isatty() or await self._wait_until(has_result, _RESULT_WAIT_S):
            return result
        longer_s = _RUNNING_WAIT_S if self._interims > interims_before else 0
        if not await self._wait_until(has_result, longer_s):
            raise _NoResult(
                f"No result came in {_RESULT_WAIT_S + longer_s:.0f} s. It will show in the topic."
            )
        return result

    async def _print_notice(self, notice: TerminalNotice) -> None:
        if notice.file_name:
            from topicbus.attach.saved_files import save_and_describe  # Its imports are slow.

            self._print_line(await asyncio.to_thread(save_and_describe, self._home, notice))
        if notice.text:
            self._print_line(notice.text.rstrip("\n"))
        if notice.buttons or notice.reply_hint:
            self._print_line(_choices(notice) or "(Type it on the next line. An empty line dismisses this.)")
            self._questions.open_offer(notice, time.monotonic())
        if notice.ref == INTERIM_REF:
            self._interims += 1
        else:
            self._results += 1

    def _print_change(self, change: TerminalNotice) -> None:
        """Shows what became of the buttons that are on offer. The chat edits that message instead."""
        earlier = self._questions.offer
        if earlier is None or earlier.ref != change.ref:
            return
        if change.text and change.buttons and not self._awaits_change:
            return  # A list such as /queue keeps changing for a while, and its numbers must stand still.
        self._awaits_change = False
        if change.text:
            self._print_line(change.text)
            self._results += 1
        if change.verdict and change.verdict != self._last_toast:
            self._print_line(f"= {change.verdict}")
        if change.buttons:
            changed = replace(earlier, text=change.text or earlier.text, buttons=change.buttons)
            self._print_line(_choices(changed))
            self._questions.open_offer(changed, time.monotonic())
        else:
            self._questions.close_offer(time.monotonic())
            self._repeat_approval()

    def _repeat_approval(self) -> None:
        """Shows that numbers mean an open approval's options again."""
        if approval := self._questions.approval:
            self._print_line(f"? {approval.text}\n{_how_to_answer(approval)}")

    def _handle_event(self, event: Event) -> None:
        match event.type:
            case "turn.requested" | "turn.amended":
                self._print_line("\n".join(f"> {line}" for line in event.text.splitlines()))
            case "turn.started" if event.successor:
                self._print_line("[sent to the running turn]")
                self._results += 1
            case "turn.started":
                self._printed_answer, self._printed_tools = "", set()
            case "turn.progress":
                for title in (step.title for step in event.tools if step.title not in self._printed_tools):
                    self._printed_tools.add(title)
                    self._print_line(f"· {title}")
                self._print_answer(event.text)
            case "request.opened":
                self._questions.open_approval(event, time.monotonic())
                # What the agent said before is left out, since the turn's progress prints that.
                lines = [f"? {event.text}", event.reason, event.detail, _how_to_answer(event)]
                self._print_line("\n".join(filter(None, lines)))
            case "request.allowed":  # Its verdict follows.
                self._print_line(f"· {excerpt(f'{event.text}: {event.detail}'.removesuffix(': '))}")
            case "request.closed":
                self._questions.close_approval(event.request_id, time.monotonic())
                self._print_line(f"= {event.text}")
            case "turn.ended":
                self._ended_turns.add(event.turn_id)
                self._results += event.state != "answered"  # As after /stop.
                if event.successor and event.state != "moved":
                    return  # The turn that it steered has just been printed.
                if event.text:
                    self._questions.agent_answered(time.monotonic())
                    self._print_answer(event.text, whole=True)
                self._print_line(f"[{event.state}] {event.detail}".rstrip())
            case "workspace.paused":
                command = f"topicbus workspace resume {shell_word(event.workspace)}"
                self._print_line(f"[{event.text}] `{command}` ends that.")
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


def _choices(notice: TerminalNotice) -> str:
    """Numbers the buttons. They share a line if all fit one, and otherwise keep the chat's rows."""
    labels = [f"[{number}] {' '.join(each.label.split())}" for number, each in enumerate(notice.buttons, 1)]
    if len(line := "  ".join(labels)) < shutil.get_terminal_size().columns:
        return line
    gaps = ("  " if button.beside else "\n" for button in notice.buttons)
    return "".join(gap + label for gap, label in zip(gaps, labels, strict=True)).strip()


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
