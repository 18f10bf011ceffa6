"""The public test cluster, with what this project's own tests add."""

import contextlib
import itertools
import json
import os
import re
import shlex
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import psutil
import pytest

from tests.support.warm import Fork, run_to_end
from topicbus import testing
from topicbus.testing import describe_messages, wait_for
from topicbus_leader.api import Status, read_status
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.config.home import Home, find_home
from topicbus_shared.config.host_file import find_store_url

TOPICBUS = str(Path(sys.executable).with_name("topicbus"))
SUPPORT = Path(__file__).parent
HANDLER = ("--handler", "handlers:obey")
CONTAINER = ("unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child")
SCRIPTED = shlex.join([sys.executable, "-S", str(SUPPORT / "scripted_agent.py")])


def need_namespaces():
    if not shutil.which("unshare") or subprocess.run([*CONTAINER, "true"], capture_output=True).returncode:
        pytest.skip("needs Linux user namespaces")


def need_no_network():
    # `near` and `far` are the partition test's link to a namespace of its own. That test may be running now.
    devices = {name for _, name in socket.if_nameindex()} - {"lo", "sit0", "tunl0", "near", "far"}
    assert not devices, "this runs only where there is no network but loopback: use `make test-external`"


def free_port():
    """From below the range that the kernel hands out, and apart for each process, so that it stays free."""
    while True:
        port = 10_000 + os.getpid() % 400 * 50 + next(_ports) % 50
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


_ports = itertools.count()


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Workspace(testing.Workspace):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.process = None
        self._remembered = {}
        self._env, self._is_contained = {}, False

    def start(self, wait=True, topic=True, wrapper=(), **env):
        self._env = env
        self._is_contained = "--pid" in wrapper or bool(self.cluster.wrapper)
        self._earlier_generation = self._online_generation() if self._is_contained else None
        self.process = self.cluster.spawn("follow", str(self.path), *self.arguments, wrapper=wrapper, **env)
        if wait:
            self.process.wait_until(self.is_online, f"{self.name} to come online")
            if self.cluster.env.get("TOPICBUS_OWNER") and topic:
                # Or the greeting would meet a fault that the test sets up next.
                self._wait_in_topic(lambda: self.messages, "the greeting")
        return self

    def is_online(self):
        if self._is_contained:  # Its pid or its journal is in a namespace that this process cannot see.
            return self._online_generation() not in (None, self._earlier_generation)
        return super().is_online()

    def _online_generation(self):
        online = [each for each in self.cluster.status()["workspaces"] if each["online"]]
        return next((each["generation"] for each in online if each["name"] == self.name), None)

    @property
    def _follower_home(self):
        return find_home(self.cluster.env | self._env)

    @property
    def journal(self):
        return self.cluster.home.workspace(workspace_id(str(self.path), self.name)) / "journal.db"

    @property
    def status(self):
        return next(each for each in self.cluster.status()["workspaces"] if each["name"] == self.name)

    def has_status(self, **fields):
        """Waits until its status has these values."""
        wait_for(
            lambda: self.status.items() >= fields.items(),
            expected=f"{fields} in the status of {self.name}",
            found=lambda: f"It is {self.status}.",
        )

    def remember(self):
        """All that the bot has written to it so far. Call it before a topic goes, to keep that one's too."""
        self._remembered |= {message.message_id: message for message in self.messages}
        return sorted(self._remembered.values(), key=lambda message: message.message_id)

    @property
    def answers(self):
        """The handler's answers, without the prompt that one quotes if it cannot reply to it."""
        texts = (
            message.text.partition("\n")[2]
            if any(each["type"] == "blockquote" and each["offset"] == 0 for each in message.entities)
            else message.text
            for message in self.messages
        )
        return [text for text in texts if text.startswith("echo: ")]

    @property
    def started(self):
        """Every prompt that reached the agent, by the agent's own account."""
        log = self.path / "started.jsonl"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def hold(self):
        """Starts a turn that lasts until `release`, and waits until the leader knows that it runs."""
        before = self.started.count("hold")
        (self.path / "released").unlink(missing_ok=True)
        prompt = self.say("hold")
        wait_for(
            lambda: self.started.count("hold") > before,
            expected=f"the agent of {self.name} to be given 'hold'",
            found=lambda: f"It was given {self.started}.",
        )
        self.has_status(waiting=0)
        return prompt

    def release(self):
        (self.path / "released").touch()

    def queue(self, *prompts):
        """Sends prompts behind a held turn, and waits until the journal has them."""
        sent = [self.say(text) for text in prompts]
        count = "SELECT count(*) FROM queue WHERE NOT running"
        wait_for(
            lambda: query(self.journal, count) >= len(prompts),
            expected=f"{len(prompts)} waiting prompts in the journal of {self.name}",
            found=lambda: f"It has {query(self.journal, count)}.",
        )
        return sent

    def say_and_hear(self, text, words):
        """Writes `text`, and waits for a new message with these words."""
        return self._hear_after(lambda: self.say(text), words)

    def confirm(self, dialog, words):
        """Taps a dialog's Confirm, and waits for a new message with these words."""
        return self._hear_after(lambda: self.cluster.user.tap(dialog, "Confirm"), words)

    def _hear_after(self, action, words):
        seen = len(self.saying(words))
        action()
        return self._wait_in_topic(lambda: self.saying(words)[seen:], f"a new message with {words!r}")[0]


def attached_files(prompt):
    return [Path(path) for path in re.findall("Attached file: (.*)", prompt)]


def git(directory, *arguments):
    identity = ("-c", "user.name=t", "-c", "user.email=t@example.com")
    return subprocess.check_output(
        ["git", *identity, *arguments], cwd=directory, text=True, env={"PATH": os.environ["PATH"]}
    )


def make_repository(path, **files):
    """With one commit of these files, and with the test agents' own files ignored."""
    path.mkdir(exist_ok=True)
    git(path, "init", "-q", "-b", "main")
    (path / ".git/info/exclude").write_text("started.jsonl\nreleased\n*.session\n")
    for name, text in ({"a": "one\n"} | files).items():
        (path / name).write_text(text)
    git(path, "add", "-A")
    git(path, "commit", "-qm", "first")


def query(path, sql, *values):
    """Runs one statement on a journal or a store. `home.store` also stands for a store on PostgreSQL."""
    if path.name == "leader.db" and (url := find_store_url(Home(path.parent / "config.toml", path.parent))):
        from tests.support import postgres

        return postgres.query(url, sql, values)
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=30)) as db, db:
        row = db.execute(sql, values).fetchone()
        return row and row[0]


class Cluster(testing.Cluster):
    """It starts the installed command, or if it is `warm` forks an interpreter (see warm.py)."""

    def __init__(self, root, warm=False):
        super().__init__(root)
        self.env = {
            name: value for name, value in self.env.items() if name.startswith(("TOPICBUS_", "TELEGRAM_BOT_"))
        }
        self.env |= {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(SUPPORT),
        }
        self.wrapper = ()  # A command that every process is started through.
        self.warm = warm

    def use_group(self, **options):
        self.chat_id = self.sim.add_group("Team", **options)
        self.configure(chat=self.chat_id)

    def use_basic_group(self):
        self.chat_id = self.sim.add_basic_group("Team")
        self.configure(chat=self.chat_id)

    def upgrade_group(self, **options):
        """The `chat` setting keeps the old id."""
        self.chat_id = self.sim.upgrade_group(self.chat_id, **options)

    def spawn(self, *arguments, wrapper=(), **env):
        return self.start([*self.wrapper, *wrapper, TOPICBUS, *arguments], **env)

    def _open(self, command, env, output):
        return self.popen(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def popen(self, command, **options):
        if self.warm and command[0] == TOPICBUS:
            return Fork(command, **options)
        return subprocess.Popen(command, start_new_session=True, **options)

    def lead(self, *flags, **env):
        began = time.monotonic()
        return self.wait_for_leader(self.spawn("leader", *flags, **env), began, find_home(self.env | env))

    def stand_by(self):
        standby = self.spawn("leader")
        standby.wait_until(lambda: standby.pid in self.status()["standbys"], "a new standby")
        return standby

    def workspace(self, name, *runner, promote=False, directory=None):
        path = self.root / (directory or name)
        path.mkdir(exist_ok=True, parents=True)
        named = ("--name", name) if path.name != name else ()
        return Workspace(
            self, name, path, (*(runner or HANDLER), *named, *(() if promote else ("--no-promote",)))
        )

    def follow(self, name, *runner, **options):
        return self.workspace(name, *runner, **options).start()

    def follow_and_stop(self, name, *flags):
        """A workspace whose follower has come online and then exited cleanly."""
        workspace = self.follow(name, *HANDLER, *flags)
        wait_for(self.has_sent_all)
        workspace.process.stop()
        return workspace

    def run(self, *arguments, stdin="", timeout_s=60, **env):
        """Runs a `topicbus` command to its end, as `subprocess.run` does."""
        command = [*self.wrapper, TOPICBUS, *arguments]
        return run_to_end(self.popen, command, stdin, timeout_s, env=self.env | env, cwd=self.root)

    def status(self):
        """What `topicbus status --json` prints. Tests poll it, so it is read in process where it can be."""
        if self.wrapper:
            return json.loads(self.ok("status", "--json"))
        return json.loads(json.dumps(msgspec.to_builtins(read_status(self.home))))

    def read_status(self, home=None):
        return msgspec.convert(self.status(), Status) if self.wrapper else super().read_status(home)

    def descendants(self):
        if sys.platform != "linux":
            return super().descendants()
        # Every test ends with this, and psutil takes five times as long to parse each environment.
        found, variable = [], os.fsencode(f"\0TOPICBUS_HOME={self.root}{os.sep}")
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error), open(f"/proc/{pid}/environ", "rb", 0) as file:
                if variable in b"\0" + file.read():
                    found.append(psutil.Process(pid))
        return found

    def ok(self, *arguments, **env):
        """The output of a command that must succeed."""
        done = self.run(*arguments, **env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refused(self, *arguments, status=1, **env):
        done = self.run(*arguments, **env)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stderr

    def far(self, machine):
        """The variables of another machine: a home of its own, and no token."""
        return {"TOPICBUS_HOME": str(self.root / f"home-{machine}"), "TELEGRAM_BOT_TOKEN": ""}

    def invite(self, *flags):
        return json.loads(self.ok("invite", "--json", *flags))["code"]

    def join(self, name, machine="laptop", wrapper=()):
        """A workspace on another machine, which is enrolled for it."""
        workspace = self.workspace(name, *HANDLER, "--join", self.invite("--name", machine))
        return workspace.start(wrapper=wrapper, **self.far(machine))

    def review(self):
        done = self.run("cleanup", "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def confirm(self, review):
        """The names in each of the report's lists that has any."""
        report = json.loads(self.run("cleanup", "--confirm", review["id"], "--json").stdout)
        return {
            key: [each["name"] for each in report[key]]
            for key in ("deleted", "blocked", "unknown")
            if report[key]
        }

    def has_sent_all(self):
        """A message shows in the chat a moment before the leader knows that it was sent."""
        return not query(self.home.store, "SELECT count(*) FROM outbox")

    def topic_names(self):
        return [topic.name for topic in self.sim.topics(self.chat_id)]

    def slots(self):
        return {each["slot"]: each["name"] for each in self.status()["workspaces"]}

    def count_deletions(self):
        return len(self.sim.calls("deleteForumTopic"))

    def say_in(self, topic, text):
        return self.user.say(text, chat_id=topic.chat_id, thread_id=topic.thread_id)

    def tap(self, message, label):
        """Presses a button, and waits for the toast that the bot answers with."""
        tapped = self.user.tap(message, label)
        return wait_for(lambda: tapped.answer, expected=f"an answer to a tap on {label!r}")

    def age_topics(self):
        """As if they were all made long ago."""
        query(self.home.store, "UPDATE bindings SET topic_since = topic_since - 999, since = since - 999")
        query(self.home.store, "UPDATE strays SET since = since - 999")

    def reply_to(self, message):
        """The bot's first reply to a message, in the place where that was written."""

        def written():
            return [each for each in self.sim.messages(message.chat_id, message.thread_id) if each.from_bot]

        return wait_for(
            lambda: [each for each in written() if each.reply_to == message.message_id],
            expected=f"a reply to message {message.message_id}, {message.text[:200]!r}",
            found=lambda: describe_messages(written()),
        )[0]

    def has_problem(self, words):
        """Waits for a problem with these words in the status, and returns it."""
        return wait_for(
            lambda: [text for text in self.status()["problems"] if words in text],
            expected=f"a problem with {words!r}",
            found=lambda: f"The problems are {self.status()['problems']}.",
        )[0]

    def outside_topics(self, chat_id=None):
        return [message for message in self.sim.messages(chat_id or self.chat_id) if message.from_bot]
