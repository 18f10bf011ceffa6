"""The public test cluster in a forum group, where each process can be of another install."""

import asyncio
import contextlib
import itertools
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path

from tests.support.warm import SERVER_VARIABLE, Fork, run_to_end
from topicbus import testing

SUPPORT = Path(__file__).parent
INSTALLED = (str(Path(sys.executable).with_name("topicbus")),)
HANDLER = ("--handler", "handler:obey")
# No absolute path, because a journal stores the agent's session under this command.
ACP_AGENT = ("--acp", "python -S acp_agent.py")

_port_offsets = itertools.count()


def wait_until(what, condition):
    """Waits for the first true result of `condition`. A failure says what did not happen."""
    try:
        return testing.wait_for(condition, every_s=0.05)
    except AssertionError as error:
        raise AssertionError(f"Timed out waiting for {what}") from error


def wait_for_file(path, text):
    """Git replaces a file by deleting it first, so it can be missing at any moment of the wait."""

    def has_text():
        with contextlib.suppress(FileNotFoundError):
            return path.read_text() == text

    wait_until(f"{path.name} to hold {text!r}", has_text)


def query(store, sql, *values):
    with contextlib.closing(sqlite3.connect(f"{store.as_uri()}?mode=rw", uri=True, timeout=30)) as db:
        return db.execute(sql, values).fetchall()


def free_port():
    """Below the range that the kernel hands out, and apart for each process, so that it stays free."""
    while True:
        port = 30_000 + os.getpid() % 390 * 7 + next(_port_offsets) % 7
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Cluster(testing.Cluster):
    def __init__(self, root):
        super().__init__(root)
        self.command = INSTALLED  # What starts topicbus from now on.
        self.state = self.root / "home"
        self.store = self.state / "leader.db"
        self.chat_id = self.sim.add_group("Team")
        self.env = {key: value for key, value in self.env.items() if key.startswith("TOPICBUS_")} | {
            "TELEGRAM_BOT_TOKEN": self.sim.token,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.root),
            "LANG": "C.UTF-8",
        }
        self.configure(chat=self.chat_id)

    def spawn(self, *arguments, **env):
        return self.start((*self.command, *arguments), **env)

    def _open(self, command, env, output):
        return self.popen(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def popen(self, command, **options):
        """Forks today's command from the warm interpreter. Another install's is really started."""
        if command[0] == INSTALLED[0] and SERVER_VARIABLE in os.environ:  # Making fixtures has no server.
            return Fork(command, **options)
        return subprocess.Popen(command, start_new_session=True, **options)

    def run(self, *arguments, status=0, stdin="", **env):
        """Runs a command to its end, checks its exit status, and returns what it printed."""
        done = run_to_end(self.popen, [*self.command, *arguments], stdin, env=self.env | env, cwd=self.root)
        assert status in (None, done.returncode), f"topicbus {' '.join(arguments)}: {done.stderr}"
        return done.stdout

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options))

    def workspace(self, name, *flags, directory=None):
        workspace = super().workspace(name, *(flags or HANDLER), directory=directory)
        for program in ("handler.py", "acp_agent.py"):
            shutil.copy(SUPPORT / program, workspace.path)
        return workspace

    @property
    def other_machine(self):
        """The variables of a follower on another machine: a home of its own, and no token."""
        return {"TOPICBUS_HOME": str(self.root / "laptop"), "TELEGRAM_BOT_TOKEN": ""}

    def messages(self):
        """All that is in the group, oldest first."""
        threads = [None, *(topic.thread_id for topic in self.sim.topics(self.chat_id))]
        found = [message for thread in threads for message in self.sim.messages(self.chat_id, thread)]
        return sorted(found, key=lambda message: message.message_id)

    def workspaces(self):
        return asyncio.run(self.client.workspaces())

    def status_of(self, name):
        return next(each for each in self.workspaces() if each.name == name)

    def topic_names(self):
        return [topic.name for topic in self.sim.topics(self.chat_id)]

    def tap(self, message, label):
        """Presses a button, and waits until the bot has taken the press."""
        tap = self.user.tap(message, label)
        wait_until(f"an answer to the button {label!r}", lambda: tap.answer is not None)

    def watch_events(self):
        return EventLog(self.spawn("events", "--follow", "--json", PYTHONUNBUFFERED="1"))


class EventLog:
    """What a running `topicbus events --follow --json` has printed."""

    def __init__(self, process):
        self.process = process
        self.after = 0  # Events up to this `seq` are left out.

    def find(self, kind, **fields):
        events = map(json.loads, self.process.log.split("\n")[:-1])
        wanted = ({"type": kind} | fields).items()
        return [event for event in events if event["seq"] > self.after and wanted <= event.items()]

    def wait(self, kind, **fields):
        return wait_until(f"the event {kind} {fields}", lambda: self.find(kind, **fields))[0]

    def wait_for_turn(self, prompt, kind, **fields):
        """Waits for an event of the turn that was requested with this prompt."""
        return self.wait(kind, turn_id=self.wait("turn.requested", text=prompt)["turn_id"], **fields)


def started(workspace):
    """Every prompt that has reached the handler, by its own account."""
    log = workspace.path / "started.jsonl"
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []


def hold(workspace, text="hold"):
    """Starts a turn that lasts until `release`."""
    (workspace.path / "released").unlink(missing_ok=True)
    prompt = workspace.say(text)
    wait_until(f"{workspace.name} to start {text!r}", lambda: text in started(workspace))
    return prompt


def release(workspace):
    (workspace.path / "released").touch()


def make_repository(path, *versions):
    """A git repository that knows the tree of each version of notes.txt, and holds the last."""
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}

    def git(*arguments):
        subprocess.run(["git", *arguments], cwd=path, env=env, check=True, capture_output=True)

    git("init", "--template=", "--initial-branch=main")
    (path / ".git/info").mkdir()
    (path / ".git/info/exclude").write_text("*\n!notes.txt\n")
    for text in versions:
        (path / "notes.txt").write_text(f"{text}\n")
        git("add", "notes.txt")
        git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message", text)
