"""A whole topicbus for one test: the simulator, and real processes of the installed command."""

import contextlib
import itertools
import json
import os
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.support.warm import Fork
from topicbus_shared.paths import find_home, workspace_id
from topicbus_simulator import Simulator

TOPICBUS = str(Path(sys.executable).with_name("topicbus"))
SUPPORT = Path(__file__).parent
HANDLER = ("--handler", "handlers:obey")
CONTAINER = ("unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child")
SCRIPTED = shlex.join([sys.executable, "-S", str(SUPPORT / "scripted_agent.py")])


def wait_for(condition, timeout_s=40, every_s=0.02):
    """The first truthy result of `condition`."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout_s} s"
        time.sleep(every_s)
    return result


def need_namespaces():
    if not shutil.which("unshare") or subprocess.run([*CONTAINER, "true"], capture_output=True).returncode:
        pytest.skip("needs Linux user namespaces")


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process:
    def __init__(self, command, env, log_file, warm=False):
        self.log_file = log_file
        with log_file.open("ab") as output:
            self.popen = (
                Fork(command[1:], env, output)
                if warm
                else subprocess.Popen(
                    command,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            )
        self.pid = self.popen.pid

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def running(self):
        return self.popen.poll() is None

    def wait_for_log(self, words):
        wait_for(lambda: words in self.log)

    def exit_status(self):
        return self.popen.wait(40)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def stop(self, number=signal.SIGTERM):
        self.popen.send_signal(number)
        return self.exit_status()

    def pause(self):
        self.popen.send_signal(signal.SIGSTOP)

    def resume(self):
        self.popen.send_signal(signal.SIGCONT)


class Workspace:
    """A directory, its follower and its topic."""

    def __init__(self, cluster, name, path, arguments):
        self.cluster, self.name, self.path, self.arguments = cluster, name, path, arguments
        self.process = None
        self._remembered = {}

    def start(self, wait=True, topic=True, wrapper=(), **env):
        self.process = self.cluster.spawn("follow", str(self.path), *self.arguments, wrapper=wrapper, **env)
        if wait:
            self.process.wait_for_log("Online in slot")
            if self.cluster.env.get("TOPICBUS_OWNER") and topic:
                wait_for(lambda: self.topic)
        return self

    @property
    def journal(self):
        return self.cluster.home.workspace(workspace_id(str(self.path), self.name)) / "journal.db"

    @property
    def status(self):
        return next(each for each in self.cluster.status()["workspaces"] if each["name"] == self.name)

    @property
    def topic(self):
        topics = self.cluster.sim.topics(self.cluster.chat_id)
        return next((topic for topic in reversed(topics) if topic.name == self.name), None)

    def say(self, text, user=None):
        user = user or self.cluster.user
        return user.say(text, chat_id=self.cluster.chat_id, thread_id=self.topic.thread_id)

    def ask(self, text):
        """Sends a prompt and returns the first message that replies to it."""
        return self.reply_to(self.say(text))

    def reply_to(self, prompt):
        return wait_for(lambda: [each for each in self.messages if each.reply_to == prompt.message_id])[0]

    @property
    def messages(self):
        topic = self.topic
        thread = self.cluster.sim.messages(topic.chat_id, topic.thread_id) if topic else []
        return [message for message in thread if message.from_bot]

    def remember(self):
        """All that the bot has written to it so far. Call it before a topic goes, to keep that one's too."""
        self._remembered |= {message.message_id: message for message in self.messages}
        return sorted(self._remembered.values(), key=lambda message: message.message_id)

    def saying(self, words):
        return [message for message in self.messages if words in message.text]

    def hears(self, words):
        return wait_for(lambda: self.saying(words))[0]

    @property
    def answers(self):
        return [message.text for message in self.messages if message.text.startswith("echo: ")]

    @property
    def started(self):
        """Every prompt that reached the agent, by the agent's own account."""
        log = self.path / "started.jsonl"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def hold(self):
        """Starts a turn that lasts until `release`."""
        before = self.started.count("hold")
        (self.path / "released").unlink(missing_ok=True)
        prompt = self.say("hold")
        wait_for(lambda: self.started.count("hold") > before)
        return prompt

    def release(self):
        (self.path / "released").touch()

    def queue(self, *prompts):
        """Sends prompts behind a held turn, and waits until the journal has them."""
        sent = [self.say(text) for text in prompts]
        wait_for(lambda: query(self.journal, "SELECT count(*) FROM queue WHERE NOT running") >= len(prompts))
        return sent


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


def query(path, sql):
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=30)) as db, db:
        row = db.execute(sql).fetchone()
        return row and row[0]


class Cluster:
    def __init__(self, root):
        self.root = root.resolve()
        self.sim = Simulator()
        self.sim.start()
        self.user = self.sim.owner
        self.chat_id = self.user.id
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(SUPPORT),
            "TOPICBUS_HOME": str(self.root / "home"),
            "TELEGRAM_BOT_TOKEN": self.sim.token,
            "TOPICBUS_API_URL": self.sim.api_url,
            "TOPICBUS_OWNER": str(self.user.id),
            "TOPICBUS_SEND_RATE": "0",
            "TOPICBUS_ACTIVITY": "off",  # These two, so that every message is one that the test caused.
            "TOPICBUS_DASHBOARD": "false",
        }
        self.wrapper = ()  # A command that every process is started through.
        self.warm = False  # Whether processes are forked, and not started through the installed command.
        self.processes = []
        self._numbers = itertools.count()

    @property
    def home(self):
        return find_home(self.env)

    def configure(self, **settings):
        """For processes started from now on. An empty value unsets."""
        self.env |= {f"TOPICBUS_{key.upper()}": str(value) for key, value in settings.items()}

    def use_group(self, **options):
        self.chat_id = self.sim.add_group("Team", **options)
        self.configure(chat=self.chat_id)

    def spawn(self, *arguments, wrapper=(), **env):
        log = self.root / f"{next(self._numbers)}-{arguments[0]}.log"
        command = [*self.wrapper, *wrapper, TOPICBUS, *arguments]
        self.processes.append(Process(command, self.env | env, log, self.warm and command[0] == TOPICBUS))
        return self.processes[-1]

    def lead(self, **env):
        leader = self.spawn("leader", **env)
        leader.wait_for_log("Polling as")
        return leader

    def stand_by(self):
        standby = self.spawn("leader")
        wait_for(lambda: standby.pid in self.status()["standbys"])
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

    def run(self, *arguments, **env):
        return subprocess.run(
            [*self.wrapper, TOPICBUS, *arguments],
            env=self.env | env,
            capture_output=True,
            text=True,
            timeout=60,
            cwd=self.root,
        )

    def status(self):
        log = self.root / f"{next(self._numbers)}-status.json"
        command = [*self.wrapper, TOPICBUS, "status", "--json"]
        process = Process(command, self.env, log, warm=not self.wrapper)
        assert process.exit_status() == 0, process.log
        return json.loads(process.log)

    def ok(self, *arguments):
        """The output of a command that must succeed."""
        done = self.run(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refused(self, *arguments, status=1):
        done = self.run(*arguments)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stderr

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

    def topic_names(self):
        return [topic.name for topic in self.sim.topics(self.chat_id)]

    def age_topics(self):
        """As if they were all made long ago."""
        query(self.home.store, "UPDATE bindings SET topic_since = topic_since - 999, since = since - 999")
        query(self.home.store, "UPDATE strays SET since = since - 999")

    def reply_to(self, message):
        """The bot's first reply to a message, in the place where that was written."""
        place = (message.chat_id, message.thread_id)
        return wait_for(
            lambda: [m for m in self.sim.messages(*place) if m.from_bot and m.reply_to == message.message_id]
        )[0]

    def has_problem(self, words):
        return wait_for(lambda: [text for text in self.status()["problems"] if words in text])[0]

    def outside_topics(self, chat_id=None):
        return [message for message in self.sim.messages(chat_id or self.chat_id) if message.from_bot]

    def descendants(self):
        """What this cluster started, at any remove: promoted leaders, agents and their tools."""
        home = self.env["TOPICBUS_HOME"]
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("TOPICBUS_HOME") == home
        ]

    def close(self):
        for process in self.processes:
            process.kill()
        while left := self.descendants():
            for process in left:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self.sim.stop()
        if not self.home.socket.is_relative_to(self.root):
            shutil.rmtree(self.home.socket.parent, ignore_errors=True)

    def logs(self):
        files = [process.log_file for process in self.processes] + [self.home.leader_log]
        return {file.name: file.read_text() for file in files if file.exists()}
