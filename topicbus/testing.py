"""A whole topicbus on this machine: a simulated Telegram, and real processes of a leader and followers."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Self, TypeVar

import psutil

from topicbus.client import Client
from topicbus_follower.launch import TOPICBUS_COMMAND
from topicbus_shared.config.home import Home, find_home
from topicbus_simulator import Message, Simulator, Topic, User

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], timeout_s: float = 40, every_s: float = 0.02) -> T:
    """The first truthy result of `condition`."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still not true after {timeout_s} s")
        time.sleep(every_s)
    return result


class Process:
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

    def wait_for_log(self, words: str, timeout_s: float = 40) -> None:
        wait_for(lambda: words in self.log or not self.running, timeout_s)
        if words not in self.log:
            raise AssertionError(f"it exited without logging {words!r}:\n{self.log[-2000:]}")

    def exit_status(self) -> int:
        return self.popen.wait(40)

    def stop(self, number: int = signal.SIGTERM) -> int:
        self.popen.send_signal(number)
        return self.exit_status()

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()

    def pause(self) -> None:
        """Returns once it has stopped, which is a moment after the signal."""
        self.popen.send_signal(signal.SIGSTOP)
        wait_for(lambda: not self.running or psutil.Process(self.pid).status() == psutil.STATUS_STOPPED)

    def resume(self) -> None:
        self.popen.send_signal(signal.SIGCONT)


class Workspace:
    """A directory, its follower and its topic, as the bot's owner sees them."""

    process: Process

    def __init__(self, cluster: "Cluster", name: str, path: Path, arguments: Sequence[str]) -> None:
        self.cluster, self.name, self.path, self.arguments = cluster, name, path, arguments

    def start(self) -> Self:
        """Starts its follower, also after that was stopped or killed, and waits for its topic's greeting."""
        self.process = self.cluster.spawn("follow", str(self.path), *self.arguments)
        self.process.wait_for_log("Online in slot")
        wait_for(lambda: self.messages)
        return self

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
        topic = wait_for(lambda: self.topic)
        return (user or self.cluster.user).say(text, chat_id=topic.chat_id, thread_id=topic.thread_id)

    def ask(self, text: str) -> Message:
        """Sends a prompt, and waits for the first message that replies to it."""
        return self.reply_to(self.say(text))

    def reply_to(self, prompt: Message) -> Message:
        return wait_for(lambda: [each for each in self.messages if each.reply_to == prompt.message_id])[0]

    def saying(self, words: str) -> list[Message]:
        return [message for message in self.messages if words in message.text]

    def hears(self, words: str) -> Message:
        """Waits for the first message that holds these words."""
        return wait_for(lambda: self.saying(words))[0]


class Cluster:
    """All that it makes is under `root`. None of your own settings apply, so it reaches no real bot."""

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
        leader = self.spawn("leader", **env)
        leader.wait_for_log("Polling as")
        return leader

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
            for each in left:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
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
