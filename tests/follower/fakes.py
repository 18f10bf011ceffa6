"""A follower inside the test's process. Its journal and its parts are real; its leader and agent are not."""

import asyncio
import contextlib
import time
from unittest import mock

from msgspec import Raw

from topicbus_follower import registration
from topicbus_follower.action_calls import FollowerParts
from topicbus_follower.action_table import action_handlers
from topicbus_follower.allowance import TurnAllowance
from topicbus_follower.attachments import Attachments
from topicbus_follower.checks import CHECK_ACTION, Checks
from topicbus_follower.git.checkpointer import Checkpointer
from topicbus_follower.git_actions import GitActions
from topicbus_follower.host import JournalHost
from topicbus_follower.merge_gate import MergeGate
from topicbus_follower.plan import FollowerPlan
from topicbus_follower.promotion import Promoter
from topicbus_follower.runners.base import Runner, TurnResult
from topicbus_follower.turn_loop import TurnLoop
from topicbus_follower.user_commands import RUN_ACTION, UserCommands
from topicbus_follower.voice.transcriber import Transcriber
from topicbus_follower.workspace import LocalWorkspace
from topicbus_protocol import capabilities, codec
from topicbus_protocol.items import ApprovalAnswer, Ended, Prompt, TurnOutcome
from topicbus_protocol.messages import Ack, Deliveries, Goodbye, Progress, Register, Registered, Reports
from topicbus_shared.base.errors import LeaderNotReady
from topicbus_shared.base.waiting import background_tasks
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.database import Database
from topicbus_shared.journal.schema import JOURNAL_SCHEMA, journal_file
from topicbus_shared.process.birth import own_birth

TOKEN = "not-a-real-token"


async def until(condition, what):
    """Waits for the first truthy result of `condition`, and returns it."""
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(0.002)
    return result


class FakeRunner(Runner):
    """Echoes each prompt, but holds one whose text starts with "hold" until `released` is set."""

    label = identity = "fake"

    def __init__(self):
        self.prompts = []
        self.released = asyncio.Event()
        self.script = None  # If set, this async function of (prompt, host) works on prompts instead.
        self.on_cancel = None  # If set, the agent can be asked to stop, and this is what it does then.
        self.times_closed = 0

    @property
    def heard(self):
        return [prompt.text for prompt in self.prompts]

    async def run(self, prompt, host):
        self.prompts.append(prompt)
        if self.script:
            return await self.script(prompt, host)
        if prompt.text.startswith("hold"):
            await self.released.wait()
        return TurnResult(TurnOutcome.ANSWERED, f"echo: {prompt.text}")

    def progress(self, prompt_id):
        return Progress(prompt_id, "so far")

    def partial_answer(self):
        return "so far"

    async def cancel(self):
        if self.on_cancel:
            self.on_cancel()
        return self.on_cancel is not None

    async def close(self):
        self.times_closed += 1


class FakeLeader:
    """The leader's end of both streams. It is also the follower's `Connection` to that leader."""

    def __init__(self):
        self.reports = []
        self.progress = []
        self.goodbyes = []
        self.registrations = 0
        self.capabilities = capabilities.SUPPORTED
        self.has_budget = False
        self.holds_acks = False  # If set, none is sent once a turn has ended.
        self.backlog_end = 0  # The last delivery that a registering follower is told to wait for.
        self._delivered = 0
        self._acknowledged = 0
        self._inbox = asyncio.Queue()

    async def deliver(self, *items):
        """Sends one batch, and waits until the follower has committed it."""
        first, last = self._delivered + 1, self._delivered + len(items)
        self._delivered = last
        self.push(Deliveries(first, [Raw(codec.encode(item)) for item in items]))
        await until(lambda: self._acknowledged >= last, f"the acknowledgement of delivery {last}")

    def push(self, message):
        self._inbox.put_nowait(message)

    def drop_connection(self):
        self.push(LeaderNotReady("The connection closed."))

    def received(self, kind):
        return [report for report in self.reports if isinstance(report, kind)]

    async def report(self, kind, number=1):
        """Waits for the nth report of this kind."""
        what = f"{kind.__name__} number {number}"
        return (await until(lambda: self.received(kind)[number - 1 :], what))[0]

    async def ending(self, prompt_id):
        def endings():
            return [ended for ended in self.received(Ended) if ended.prompt_id == prompt_id]

        return (await until(endings, f"the end of {prompt_id}"))[0]

    @contextlib.asynccontextmanager
    async def connect(self, home, timeout_s):
        yield self

    async def request(self, register, reply):
        self.registrations += 1
        return Registered(
            build="test",
            capabilities=self.capabilities,
            epoch=1,
            generation=self.registrations,
            store_id="store",
            report_cursor=len(self.reports),
            void_through=0,
            delivery_head=self.backlog_end,
            slot="A",
            chat_id=1,
            thread_id=2,
            has_budget=self.has_budget,
        )

    def send(self, message):
        match message:
            case Reports():
                new = message.unseen(len(self.reports))
                self.reports += [codec.REPORTS.decode(body) for _, body in new]
                if not (self.holds_acks and self.received(Ended)):
                    self.push(Ack(len(self.reports)))
            case Ack(cursor):
                self._acknowledged = cursor
            case Progress():
                self.progress.append(message)
            case Goodbye():
                self.goodbyes.append(message)
                self.push(message)
            case _:
                raise AssertionError(f"a follower does not send {message}")

    async def receive(self):
        if isinstance(message := await self._inbox.get(), Exception):
            raise message
        return message

    async def keep_alive(self, on_silence):
        await asyncio.Event().wait()


class Follower:
    """Serves `root`/`directory`. Each `async with running()` is one life of it, on the same journal."""

    def __init__(self, root, directory="work", *, checkpoints=False, transcribe_command="", **plan):
        self.home = Home(root / "config.toml", root / "state")
        self.path = root.resolve() / directory
        self.path.mkdir(exist_ok=True)
        self.workspace = LocalWorkspace(self.path, "work", self.path)
        self.state_directory = self.home.workspace(self.workspace.id)
        self.state_directory.mkdir(parents=True, exist_ok=True)
        self.leader = FakeLeader()
        self.runner = FakeRunner()
        self._plan = FollowerPlan(self.workspace, self.runner, **plan)
        self.check_timeout = 60
        self.allowance = TurnAllowance()
        self._checkpoints = checkpoints
        self._transcribe_command = transcribe_command

    @contextlib.asynccontextmanager
    async def running(self):
        """Leaving the block is like a crash: the turn loop is cancelled, and nothing more is recorded."""
        self.db = db = await Database.open(journal_file(self.state_directory), JOURNAL_SCHEMA)
        self.host = JournalHost(self.home, self.workspace.id, db, self.runner, TOKEN, self.allowance)
        checkpointer = Checkpointer(db, self.workspace, enabled=self._checkpoints)
        settings = Settings(transcribe_command=self._transcribe_command, check_timeout=self.check_timeout)
        transcriber = Transcriber(self.home, settings, self.path, self.host.notify)
        attachments = Attachments(self.home, db, self.path, transcriber)
        merge_gate = MergeGate(db, self.path, self.host.notify)
        self.turns = TurnLoop(db, self.runner, self.host, attachments, checkpointer, merge_gate)
        self.parts = FollowerParts(self.home, settings, self._plan, db, self.turns, checkpointer)
        checks, user_commands = Checks(self.parts), UserCommands(self.parts)
        handlers = {CHECK_ACTION: checks.handle, RUN_ACTION: user_commands.handle}
        git_actions = GitActions(self.parts, action_handlers(self.parts) | handlers)
        promoter = Promoter(self.home, None, 0)
        self.registration = registration.Registration(self.home, db, self.turns, promoter, self._register)
        try:
            with mock.patch.object(registration, "connect", self.leader.connect):
                async with background_tasks(
                    self.registration.run(), checks.run(), user_commands.run()
                ) as tasks:
                    self.turn_loop_task = tasks.create_task(self.turns.run())
                    self.git_actions_task = tasks.create_task(git_actions.run())
                    try:
                        yield self
                    finally:
                        self.turn_loop_task.cancel()
                        self.git_actions_task.cancel()
        finally:
            await db.close()

    async def ask(self, prompt_id, text, files=()):
        """Delivers a prompt, and waits for its turn to end."""
        await self.leader.deliver(Prompt(prompt_id, text, files))
        return await self.leader.ending(prompt_id)

    async def hold(self, prompt_id):
        """Delivers a prompt that the agent holds, and waits until the agent has it."""
        await self.leader.deliver(Prompt(prompt_id, "hold"))
        await until(lambda: any(p.id == prompt_id for p in self.runner.prompts), "the agent to get a prompt")

    def _register(self, position):
        path = str(self.path)
        return Register("test", frozenset(), path, self.workspace.name, path, own_birth(), position)


class ScriptedHost:
    """A `Host` whose user gives these answers in order: an option's name, typed text, or None for none."""

    def __init__(self, *answers):
        self._answers = list(answers)
        self.questions = []
        self.extras = []  # Each question's `reason`, `said` and `is_plan`, where they are set.
        self.notices = []

    async def ask(self, title, detail, options, *, is_question=False, takes_text=False, **extras):
        self.extras.append({name: value for name, value in extras.items() if value})
        self.questions.append((title, detail, [option.name for option in options]))
        if (answer := self._answers.pop(0)) is None:
            return None
        if isinstance(answer, Exception):
            raise answer
        for option in options:
            if option.name == answer:
                return ApprovalAnswer("request", option.id)
        assert takes_text, f"{answer!r} is not among the options"
        return ApprovalAnswer("request", "", answer)

    def notify(self, text):
        self.notices.append(text)
