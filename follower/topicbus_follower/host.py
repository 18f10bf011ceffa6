"""The follower's services to its runner: approvals, notices, files, and values that outlive the agent."""

import asyncio
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from topicbus_follower.allowance import TurnAllowance
from topicbus_follower.runners.base import OptionKind, Runner, TooLongToShow
from topicbus_follower.usage_recorder import UsageRecorder
from topicbus_protocol import capabilities
from topicbus_protocol.items import (
    MAX_APPROVAL_CHARS,
    MAX_COMMANDS,
    MAX_OPTIONS,
    MAX_SAID_CHARS,
    AgentState,
    AllowedUnasked,
    ApprovalAnswer,
    ApprovalAsked,
    CommandRunning,
    CommandsListed,
    Notice,
    Option,
    Report,
    WorkspaceFacts,
)
from topicbus_protocol.messages import AgentPost, Done
from topicbus_shared.base.errors import Unreachable
from topicbus_shared.base.text import clip, encodable, excerpt, plural, printable, redact
from topicbus_shared.bus.requests import request
from topicbus_shared.config.home import Home
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import memory, ownership, reports, sleep_state, turn_queue
from topicbus_shared.journal.spending import UsedSince

_MAX_DETAIL_CHARS = 2900
_MAX_NOTICE_CHARS = 100_000
_MAX_CAPTION_CHARS = 900
_MAX_COMMAND_CHARS = 80
_MAX_SESSION_CHARS = 200
# A leader without `WHOLE_APPROVALS` cuts an approval's title, detail and options' names at these lengths.
_CUT_TITLE_CHARS, _CUT_DETAIL_CHARS, _CUT_NAME_CHARS = 600, 3000, 60
_MAX_APPROVAL_AS_NOTICE_CHARS = 20_000
_MAX_UNASKED_CHARS = 10_000  # What the history keeps of the detail of a request that was allowed unasked.


@dataclass
class _PendingApproval:
    asked: ApprovalAsked
    answer: asyncio.Future[ApprovalAnswer | None]
    allow_once: ApprovalAnswer | None  # Set if "the rest of this turn" covers it.
    was_sent_as_notice: bool = False
    is_allowed_unasked: bool = False


class JournalHost:
    """The `Host` of a real follower. It owns the running turn's open approvals.

    They are kept in memory only, since an approval cannot outlive the agent that waits for it.
    """

    def __init__(
        self,
        home: Home,
        workspace_id: str,
        db: Database,
        runner: Runner,
        token: str,
        allowance: TurnAllowance | None = None,
    ) -> None:
        self._allowance = allowance or TurnAllowance()
        self._home = home
        self._workspace_id = workspace_id
        self._db = db
        self._runner = runner
        self._token = token
        self._usage = UsageRecorder(db, encodable(runner.label))
        self._prompt_id: str | None = None  # The running turn. Outside a turn, nothing may be asked.
        self._approvals: dict[str, _PendingApproval] = {}
        self._leader_capabilities = capabilities.SUPPORTED  # Those of the last leader to admit this follower.
        self._commands: tuple[Option, ...] = ()
        self._running_command = ""
        # While this is set, it is the answer to whatever would start the agent or edit files.
        self.refusal = ""
        self._endings = 0
        self._is_asleep = sleep_state.is_asleep(db.read)  # As of the last write that was queued.
        self.has_needed_agent = False  # In this process.

    @property
    def is_ending_agent(self) -> bool:
        return self._endings > 0

    def leader_can(self, capability: str) -> bool:
        return capability in self._leader_capabilities

    @property
    def is_asleep(self) -> bool:
        return self._is_asleep

    def agent_state(self, db: Reader) -> AgentState:
        session = memory.recall(db, self._runner.identity, OptionKind.SESSION)
        return AgentState(sleep_state.is_asleep(db), clip(session, _MAX_SESSION_CHARS))

    def note_asleep(self, is_asleep: bool) -> None:
        """Records that the agent has been put to sleep, or that it is needed again."""

        def record(tx: Tx) -> None:
            sleep_state.set_asleep(tx, is_asleep)
            self._report_agent_state(tx)

        self.has_needed_agent |= not is_asleep
        if is_asleep != self._is_asleep:
            self._is_asleep = is_asleep
            self._db.submit("session.save", record)

    def open_turn(self, prompt_id: str) -> None:
        """Lets the runner ask for approvals, on behalf of this prompt's turn."""
        self._prompt_id = prompt_id
        self._allowance.begin_turn()
        self.note_asleep(False)

    def close_turn(self) -> None:
        """Ends the open approvals unanswered, and refuses new ones."""
        self._prompt_id = None
        self._usage.flush()
        for approval in self._approvals.values():
            if not approval.answer.done():
                approval.answer.set_result(None)

    def report_open_approvals(self, leader_capabilities: frozenset[str]) -> None:
        """Reports the open approvals again, for a leader whose restored store lacks them.

        A leader that has them already ignores the repeat.
        """
        self._leader_capabilities = leader_capabilities
        if self._running_command:  # The leader forgets it at each registration.
            self.announce_command(self._running_command)
        for approval in self._approvals.values():
            if not approval.answer.done():
                self._report_approval(approval)

    def answer_approval(self, answer: ApprovalAnswer) -> None:
        """Passes the user's answer to the `ask` that waits for it, or tells the user that none does."""
        approval = self._approvals.get(answer.request_id)
        if approval is None or approval.answer.done():
            self.notify("That answer came too late: the agent no longer waits for it.")
        elif approval.allow_once and answer.option_id == self._allowance.option.id:
            approval.answer.set_result(approval.allow_once)
            self._allow_the_rest()
        else:
            approval.answer.set_result(answer)

    async def ask(
        self,
        title: str,
        detail: str,
        options: Sequence[Option],
        *,
        is_question: bool = False,
        takes_text: bool = False,
        is_plan: bool = False,
        is_routine: bool = False,
        reason: str = "",
        said: str = "",
    ) -> ApprovalAnswer | None:
        if self._prompt_id is None or not options:
            return None
        request_id = secrets.token_hex(8)
        said = self._redact(said)  # Before it is cut, since half a token would not be recognised.
        asked = ApprovalAsked(
            request_id,
            self._prompt_id,
            self._redact(title),
            tuple(
                Option(encodable(option.id), self._redact(option.name), option.effect)
                for option in options[:MAX_OPTIONS]
            ),
            self._redact(detail),
            is_question,
            takes_text,
            is_plan,
            self._redact(reason),
            said if len(said) <= MAX_SAID_CHARS else f"…{said[1 - MAX_SAID_CHARS :]}",
        )
        allow_once = None
        if (
            is_routine
            and not (is_plan or is_question)
            and (once := self._allowance.choice_among(asked.options))
        ):
            allow_once = ApprovalAnswer(request_id, once.id)
            if self._allowance.take():
                return allow_once if await self._record_unasked(asked) else None
            # It goes last, so that the agent's options keep their numbers in a terminal.
            asked = replace(asked, options=(*asked.options, self._allowance.option))
        approval = _PendingApproval(asked, asyncio.get_running_loop().create_future(), allow_once)
        self._approvals[request_id] = approval
        self._report_approval(approval)
        try:
            answer = await approval.answer
            return None if approval.is_allowed_unasked and not await self._record_unasked(asked) else answer
        finally:
            del self._approvals[request_id]

    def notify(self, text: str) -> None:
        self.report(Notice(self.sanitize(text, _MAX_NOTICE_CHARS)))

    async def send_file(self, name: str, data: bytes, caption: str) -> None:
        caption = self.sanitize(caption, _MAX_CAPTION_CHARS)
        # Every attempt has the same id, so the leader posts the file once.
        post = AgentPost(secrets.token_hex(8), self._workspace_id, caption, encodable(name)[-255:])
        while True:
            try:
                await request(self._home, post, Done, file=data)
                return
            except Unreachable:
                await asyncio.sleep(0.5)

    def announce_commands(self, commands: Sequence[Option]) -> None:
        listed = tuple(
            Option(encodable(command.id)[:_MAX_COMMAND_CHARS], excerpt(self._redact(command.name)))
            for command in commands[:MAX_COMMANDS]
        )
        if listed != self._commands and self.leader_can(capabilities.AGENT_COMMANDS):
            self._commands = listed
            self.report(CommandsListed(listed))

    def announce_command(self, what: str) -> None:
        """Tells the leader which shell command runs, if any, so that /stop can end it."""
        self._running_command = what
        if self.leader_can(capabilities.SHELL_COMMANDS):
            self.report(CommandRunning(what))

    def report(self, report: Report) -> None:
        """Adds a report without waiting. Writes keep their order, so it still precedes the turn's end."""
        self._db.submit("turn.report", lambda tx: reports.add(tx, report))

    def recall(self, key: str) -> str:
        return memory.recall(self._db.read, self._runner.identity, key)

    def default_model(self) -> str:
        return memory.default_model(self._db.read)

    async def remember(self, key: str, value: str) -> None:
        def store(tx: Tx) -> None:
            memory.remember(tx, self._runner.identity, key, value)
            if key == OptionKind.SESSION:
                self._report_agent_state(tx)

        await self._db.write("session.save", store)

    def note_usage(self, used: UsedSince) -> None:
        self._usage.add(used)

    def last_total(self, session_id: str) -> float | None:
        return self._usage.last_total(session_id)

    async def end_agent(self) -> None:
        if (settings := self._runner.settings_in_force) and self.leader_can(capabilities.FACTS):
            self.report(WorkspaceFacts(time.time(), settings=settings))  # For /status while no agent runs.
        # The process tree goes first. A tool that cleared its environment is found only through its parent.
        self._endings += 1
        try:
            await ownership.end_agent(self._db)
            await self._runner.close()
            self._usage.flush()
        finally:
            self._endings -= 1

    def sanitize(self, text: str, max_chars: int = _MAX_DETAIL_CHARS) -> str:
        """Makes an agent's text safe to report: short enough, valid Unicode, and free of bot tokens."""
        if len(text) > max_chars:
            text = f"{text[: max_chars - 100]}\n… and {len(text) - max_chars + 100:,} more characters"
        return self._redact(text)

    def sanitize_options(self, options: Sequence[Option]) -> tuple[Option, ...]:
        return tuple(
            Option(encodable(option.id), self.sanitize(option.name), option.effect)
            for option in options[:MAX_OPTIONS]
        )

    def hide_token(self, text: str) -> str:
        """Hides only this bot's token. A patch must stay exact, and `sanitize` also hides look-alikes."""
        return text.replace(self._token, "<token>") if self._token else text

    def _redact(self, text: str) -> str:
        return redact(encodable(text), self._token)

    def _report_agent_state(self, tx: Tx) -> None:
        if self.leader_can(capabilities.SLEEP):
            reports.add(tx, self.agent_state(tx.db))

    def _allow_the_rest(self) -> None:
        """Allows the turn's later requests, and those that are open."""
        self._allowance.grant()
        count = 0
        for approval in self._approvals.values():
            if approval.allow_once and not approval.answer.done() and self._allowance.take():
                approval.is_allowed_unasked = True
                approval.answer.set_result(approval.allow_once)
                count += 1
        if count and not self.leader_can(capabilities.ALLOWED_UNASKED):  # It cannot close their buttons.
            self.notify(f"That also allowed {plural(count, 'open request')}, whose buttons now do nothing.")

    async def _record_unasked(self, asked: ApprovalAsked) -> bool:
        """Commits that a request is allowed, before the agent acts on it. Returns False after a stop."""
        if self._prompt_id != asked.prompt_id:
            return False
        kept = replace(
            asked,
            title=self.sanitize(asked.title),
            detail=self.sanitize(asked.detail, _MAX_UNASKED_CHARS),
            reason=self.sanitize(asked.reason),
            options=tuple(
                Option(excerpt(each.id), excerpt(each.name), each.effect) for each in asked.options
            ),
            said="",
        )
        is_listed = self.leader_can(capabilities.ALLOWED_UNASKED)

        def record(tx: Tx) -> None:
            turn_queue.count_unasked(tx, asked.prompt_id)
            if is_listed:
                reports.add(tx, AllowedUnasked(kept))

        await self._db.write("turn.report", record)
        return True

    def _report_approval(self, approval: _PendingApproval) -> None:
        """Reports an approval in a way that lets the user read all of it, or else refuses it."""
        asked = approval.asked
        texts = [asked.title, asked.reason, asked.detail, *(option.name for option in asked.options)]
        size = sum(map(len, texts))
        needs_notice = not self.leader_can(capabilities.WHOLE_APPROVALS) and _would_be_cut(asked)
        limit = _MAX_APPROVAL_AS_NOTICE_CHARS if needs_notice else MAX_APPROVAL_CHARS
        if size > limit:
            advice = " Upgrade the leader to see more." if size <= MAX_APPROVAL_CHARS else ""
            self.notify(
                f"🚫 Refused without asking you: “{excerpt(asked.title)}”. It has {size:,} characters, and "
                f"at most {limit:,} can be shown.{advice} Ask the agent to work in smaller steps."
            )
            approval.answer.set_exception(TooLongToShow("The question is too long to show."))
            return
        if needs_notice and not approval.was_sent_as_notice:
            approval.was_sent_as_notice = True
            whole = "\n\n".join(filter(None, ["The agent's request, in full:", *texts]))
            self.report(Notice(printable(whole, keep="\n\t").expandtabs(4)))
        self.report(asked)


def _would_be_cut(asked: ApprovalAsked) -> bool:
    return (
        len(asked.title) > _CUT_TITLE_CHARS
        or len(asked.detail.expandtabs(4)) > _CUT_DETAIL_CHARS
        or any(len(option.name) > _CUT_NAME_CHARS for option in asked.options)
    )
