"""A whole topicbus on this machine: a simulated Telegram, and real processes of a leader and followers."""

import ast
import contextlib
import inspect
import itertools
import linecache
import os
import shutil
import signal
import sqlite3
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import CodeType
from typing import IO, Self, TypeVar

import psutil

from topicbus.client import Client
from topicbus_follower.launch import TOPICBUS_COMMAND
from topicbus_leader.api import Status, read_status
from topicbus_shared.base.errors import TopicbusError
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.config.home import Home, find_home
from topicbus_shared.journal import deliveries
from topicbus_shared.journal.schema import journal_file, open_read_only
from topicbus_simulator import Message, Simulator, Topic, User

T = TypeVar("T")

_MESSAGES_SHOWN = 15
_LOG_CHARACTERS_SHOWN = 2000


def wait_for(
    condition: Callable[[], T | None],
    timeout_s: float = 40,
    every_s: float = 0.02,
    *,
    expected: str = "",
    found: Callable[[], str] | None = None,
) -> T:
    """Calls `condition` until its result is truthy, and returns that result.

    After `timeout_s` it raises an AssertionError that says what was `expected`, by default the condition's
    source and place, and what was `found` instead, by default the condition's last result.
    """
    __tracebackhide__ = True  # pytest then shows the failure in the caller.
    deadline = time.monotonic() + timeout_s
    while True:
        cpu_before_s = time.thread_time()
        if result := condition():
            return result
        if time.monotonic() > deadline:
            instead = found() if found else f"Its last result was {result!r}."
            raise AssertionError(f"Waited {timeout_s:g} s for {expected or _describe(condition)}.\n{instead}")
        # A costly condition is asked less often, or it would slow down the processes that it waits for.
        time.sleep(max(every_s, min(10 * (time.thread_time() - cpu_before_s), 0.2)))


def _describe(condition: Callable[[], object]) -> str:
    """Names a condition: a lambda by its source and a function by its name, each with its file and line."""
    function = inspect.unwrap(condition)
    if (code := getattr(function, "__code__", None)) is None:
        return repr(condition)
    name = _lambda_source(code) or f"{function.__name__}()"
    owner = f" of {function.__self__!r}" if inspect.ismethod(function) else ""
    return f"`{name}`{owner} ({code.co_filename}:{code.co_firstlineno})"


def _lambda_source(code: CodeType) -> str | None:
    """Finds a lambda's body in its file. Returns None for any other function, or if the file is gone."""
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:
        return None
    # A line may hold several lambdas. This one is the innermost whose body spans all of its instructions.
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    bodies = [
        node.body
        for node in ast.walk(tree)  # Outer nodes come first.
        if isinstance(node, ast.Lambda)
        and node.lineno == code.co_firstlineno
        and all(
            (node.lineno, node.col_offset) <= start
            and end <= (node.end_lineno or 0, node.end_col_offset or 0)
            for start, end in spans
        )
    ]
    return ast.unparse(bodies[-1]) if bodies and code.co_name == "<lambda>" else None


def describe_messages(messages: Sequence[Message]) -> str:
    """Lists the newest of the bot's messages, for the error of a wait that failed."""
    lines = [
        f"  {message.text[:200]!r}"
        + (f", replying to message {message.reply_to}" if message.reply_to else "")
        for message in messages[-_MESSAGES_SHOWN:]
    ]
    if len(messages) > len(lines):
        lines.insert(0, f"  ({len(messages) - len(lines)} earlier)")
    return "\n".join(["The bot wrote:", *lines]) if lines else "The bot wrote nothing there."


class Process:
    """A process that a cluster started, and the file that holds its output."""

    def __init__(self, popen: subprocess.Popen[bytes], log_file: Path) -> None:
        self.popen = popen
        self.pid = popen.pid
        self.log_file = log_file

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    def describe(self) -> str:
        """Says whether it runs and how its log ends, for the error of a wait that failed."""
        state = "is running" if self.running else f"exited with status {self.popen.returncode}"
        tail = self.log[-_LOG_CHARACTERS_SHOWN:]
        return f"Process {self.pid} {state}. " + (f"Its log ends:\n{tail}" if tail else "Its log is empty.")

    def wait_until(self, condition: Callable[[], object], expected: str, timeout_s: float = 40) -> None:
        """Waits for something that this process must bring about. Fails at once if the process exits."""
        __tracebackhide__ = True

        def holds() -> bool:
            was_running = self.running  # Read first: what it did just before its exit still counts.
            if not (result := bool(condition())) and not was_running:
                raise AssertionError(f"Waited in vain for {expected}.\n{self.describe()}")
            return result

        wait_for(holds, timeout_s, expected=expected, found=self.describe)

    def wait_for_log(self, words: str, timeout_s: float = 40) -> None:
        __tracebackhide__ = True
        self.wait_until(lambda: words in self.log, f"{words!r} in the log", timeout_s)

    def exit_status(self) -> int:
        try:
            return self.popen.wait(40)
        except subprocess.TimeoutExpired as error:
            error.add_note(f"Waited for it to exit. {self.describe()}")
            raise

    def stop(self, number: int = signal.SIGTERM) -> int:
        self.popen.send_signal(number)
        return self.exit_status()

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()

    def pause(self) -> None:
        """Returns once it has stopped, which is a moment after the signal."""
        self.popen.send_signal(signal.SIGSTOP)
        wait_for(
            lambda: not self.running or psutil.Process(self.pid).status() == psutil.STATUS_STOPPED,
            expected=f"process {self.pid} to pause",
            found=self.describe,
        )

    def resume(self) -> None:
        self.popen.send_signal(signal.SIGCONT)


class Workspace:
    """A directory and its topic, as the bot's owner sees them. It holds its latest follower's process."""

    process: Process

    def __init__(self, cluster: "Cluster", name: str, path: Path, arguments: Sequence[str]) -> None:
        self.cluster, self.name, self.path, self.arguments = cluster, name, path, arguments

    def start(self) -> Self:
        """Starts its follower, also after that was stopped or killed, and waits for its topic's greeting."""
        self.process = self.cluster.spawn("follow", str(self.path), *self.arguments)
        self.process.wait_until(self.is_online, f"{self.name} to come online")
        self._wait_in_topic(lambda: self.messages, "the greeting")
        return self

    def is_online(self) -> bool:
        """Whether the leader has registered its current process, and that process has heard so."""
        status = self.cluster.read_status()
        return any(
            status.pid == self.process.pid
            and _has_met_a_leader(self._follower_home, status.path, status.name)
            for status in (status.workspaces if status else ())
        )

    @property
    def _follower_home(self) -> Home:
        return self.cluster.home

    @property
    def topic(self) -> Topic | None:
        topics = self.cluster.sim.topics(self.cluster.chat_id)
        return next((topic for topic in reversed(topics) if topic.name == self.name), None)

    @property
    def messages(self) -> list[Message]:
        """What the bot has written in its topic."""
        topic = self.topic
        thread = self.cluster.sim.messages(topic.chat_id, topic.thread_id) if topic else []
        return [message for message in thread if message.from_bot]

    def say(self, text: str, user: User | None = None) -> Message:
        topic = self._wait_in_topic(lambda: self.topic, "a place to write")
        return (user or self.cluster.user).say(text, chat_id=topic.chat_id, thread_id=topic.thread_id)

    def ask(self, text: str) -> Message:
        """Sends a prompt, and waits for the first message that replies to it."""
        return self.reply_to(self.say(text))

    def reply_to(self, prompt: Message) -> Message:
        """Waits for the first message that replies to `prompt`."""
        __tracebackhide__ = True
        return self._wait_in_topic(
            lambda: [message for message in self.messages if message.reply_to == prompt.message_id],
            f"a reply to message {prompt.message_id}, {prompt.text[:200]!r},",
        )[0]

    def saying(self, words: str) -> list[Message]:
        return [message for message in self.messages if words in message.text]

    def hears(self, words: str) -> Message:
        """Waits for the first message that holds these words."""
        __tracebackhide__ = True
        return self._wait_in_topic(lambda: self.saying(words), f"a message with {words!r}")[0]

    def _wait_in_topic(self, condition: Callable[[], T | None], expected: str) -> T:
        __tracebackhide__ = True

        def found() -> str:
            if self.topic:
                return describe_messages(self.messages)
            names = [topic.name for topic in self.cluster.sim.topics(self.cluster.chat_id)]
            return f"No topic has that name. The chat's topics are {names}."

        return wait_for(condition, expected=f"{expected} in the topic {self.name}", found=found)


def _has_met_a_leader(home: Home, path: str, name: str) -> bool:
    """Whether a workspace's journal holds a leader's reply to a registration."""
    file = journal_file(home.workspace(workspace_id(path, name)))
    try:
        with open_read_only(file) as journal:
            return bool(deliveries.position(journal).store_id)
    except (TopicbusError, sqlite3.Error):
        return False


class Cluster:
    """Owns a simulator, the processes that it starts and their environment, all under `root`.

    None of your own settings apply, so it reaches no real bot.
    """

    def __init__(self, root: Path, port: int = 0) -> None:
        self.root = root.resolve()
        self.sim = Simulator(port=port).start()
        self.user = self.sim.owner
        self.chat_id = self.user.id
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("TOPICBUS_")}
        self.env["TELEGRAM_BOT_TOKEN"] = self.sim.token
        self.configure(home=self.root / "home", api_url=self.sim.api_url, owner=self.user.id, send_rate=0)
        self.configure(activity="off", dashboard=False)  # So that every message is one that the test caused.
        self.processes: list[Process] = []
        self._numbers = itertools.count()

    @property
    def home(self) -> Home:
        return find_home(self.env)

    @property
    def client(self) -> Client:
        return Client(self.home.state)

    def configure(self, **settings: object) -> None:
        """For processes started from now on. An empty value unsets."""
        self.env |= {f"TOPICBUS_{key.upper()}": str(value) for key, value in settings.items()}

    def spawn(self, *arguments: str, **env: str) -> Process:
        """Starts a `topicbus` command."""
        return self.start((*TOPICBUS_COMMAND, *arguments), **env)

    def start(self, command: Sequence[str], **env: str) -> Process:
        """Starts any program with this cluster's settings, such as one that calls `topicbus.serve`."""
        log = self.root / f"{next(self._numbers)}.log"
        with log.open("ab") as output:
            self.processes.append(Process(self._open(command, self.env | env, output), log))
        return self.processes[-1]

    def lead(self, **env: str) -> Process:
        """Starts a leader, and waits until it leads and polls."""
        began = time.monotonic()
        return self.wait_for_leader(self.spawn("leader", **env), began, find_home(self.env | env))

    def wait_for_leader(self, leader: Process, began: float, home: Home | None = None) -> Process:
        """Waits until a process leads, and has polled since `began` on the monotonic clock."""

        def leads() -> bool:
            if not self._has_polled_since(began):
                return False
            status = self.read_status(home)
            return bool(status and status.leader and status.leader.pid == leader.pid) or not leader.running

        leader.wait_until(leads, "a new leader to poll")
        return leader

    def _has_polled_since(self, began: float) -> bool:
        """A leader's first call is getMe, so a poll before that one is an earlier leader's."""
        methods = [call.method for call in self.sim.calls() if call.at >= began]
        return "getMe" in methods and "getUpdates" in methods[methods.index("getMe") :]

    def read_status(self, home: Home | None = None) -> Status | None:
        """What `topicbus status` shows, or None while the store cannot be read, as during a migration."""
        try:
            return read_status(home or self.home)
        except TopicbusError:
            return None

    def workspace(self, name: str, *flags: str, directory: str | Path | None = None) -> Workspace:
        """One that is not started yet. Its directory is by default a new one."""
        path = self.root / (directory or name)
        path.mkdir(exist_ok=True, parents=True)
        return Workspace(self, name, path, (*flags, "--name", name, "--no-promote"))

    def follow(self, name: str, *flags: str, directory: str | Path | None = None) -> Workspace:
        """Serves a workspace with these flags of `topicbus follow`."""
        return self.workspace(name, *flags, directory=directory).start()

    def logs(self) -> dict[str, str]:
        files = [process.log_file for process in self.processes] + [self.home.leader_log]
        return {file.name: file.read_text(errors="replace") for file in files if file.exists()}

    def descendants(self) -> list[psutil.Process]:
        """What this cluster started, at any remove: promoted leaders, agents and their tools."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("TOPICBUS_HOME", "").startswith(f"{self.root}{os.sep}")
        ]

    def close(self) -> None:
        for process in self.processes:
            process.kill()
        while left := self.descendants():
            for leftover in left:
                with contextlib.suppress(psutil.NoSuchProcess):
                    leftover.kill()
        self.sim.stop()
        if not self.home.socket.is_relative_to(self.root):
            shutil.rmtree(self.home.socket.parent, ignore_errors=True)

    def _open(
        self, command: Sequence[str], env: Mapping[str, str], output: IO[bytes]
    ) -> subprocess.Popen[bytes]:
        # A session of its own, so that Ctrl-C reaches only whoever must close the cluster.
        return subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
