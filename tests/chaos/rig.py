"""A cluster in which one process is armed to die at a crash point."""

import functools
import signal
import time
from collections import Counter, defaultdict

from tests.chaos import checker
from tests.chaos.checker import Moment
from tests.support.cluster import HANDLER, query, wait_for


class Rig:
    """Starts one process armed to crash, and restarts it unarmed once it has."""

    def __init__(self, cluster, role, point):
        self.cluster = cluster
        self.role, self.point = role, point
        self.armed = None
        self.crashed = False
        self.workspaces = {}
        self.sent = defaultdict(list)
        self.kills = Counter()
        self.lives = defaultdict(list)

    def _env(self, role):
        return {"TOPICBUS_CRASH_AT": self.point} if role == self.role and not self.armed else {}

    def lead(self):
        env = self._env("leader")
        self.leader = self.cluster.spawn("leader", **env)
        self.armed = self.leader if env else self.armed

    def start(self, name):
        env = self._env(name)
        process = self.workspaces[name].start(wait=False, **env).process
        self.armed = process if env else self.armed

    def follow(self, name, *runner, **options):
        self.workspaces[name] = workspace = self.cluster.workspace(name, *runner, **options)
        self.start(name)
        self.until(lambda: workspace.saying("slot") and workspace.is_online())
        return workspace

    def until(self, condition):
        """Waits for a condition. Meanwhile it restarts the armed process, if that has died."""

        @functools.wraps(condition)  # So that a failure names the condition.
        def check():
            if self.armed and not self.crashed and self.armed.popen.poll() == -signal.SIGKILL:
                self.crashed = True
                self.kills[self.role] += 1
                self.lead() if self.role == "leader" else self.start(self.role)
            return condition()

        return wait_for(
            check, found=lambda: f"The armed process has {'' if self.crashed else 'not '}crashed."
        )

    def say(self, workspace, text):
        self.sent[workspace.name].append(workspace.say(text))

    def hold(self, workspace, *waiting):
        self.say(workspace, "hold")
        self.until(lambda: workspace.started)
        for count, text in enumerate(waiting, 1):  # One at a time, so that each is a commit of its own.
            self.say(workspace, text)
            self.until(lambda count=count: query(workspace.journal, "SELECT count(*) FROM queue") > count)

    def follow_and_stop(self, name, *flags):
        """A workspace that has answered and left, and whose topic the user is willing to lose."""
        workspace = self.follow(name, *HANDLER, *flags)
        self.say(workspace, f"one for {name}")
        self.until(lambda: workspace.answers and self.cluster.has_sent_all())
        self.lives[name].append(
            Moment(time.monotonic(), "consent", checker.unfinished(workspace, self.sent[name]))
        )
        workspace.process.stop()
        return workspace

    def run(self, *arguments):
        """Runs a command, again if the crash got in its way."""

        def attempt():
            process = self.cluster.spawn(*arguments)
            self.until(lambda: not process.running)
            return process.popen.returncode == 0 and process.log

        return self.until(attempt)

    def wait_until_deleted(self, workspace):
        """Waits for the deletion. A permit that died with its leader is settled by hand."""

        def is_over():
            status = self.cluster.status()
            if [fence for fence in status["fences"] if fence["unknown"]]:
                assert not self.cluster.sim.calls("deleteForumTopic")
                self.cluster.user.delete_topic(workspace.topic)
                self.cluster.run("cleanup", "--gone", workspace.name)
            return workspace.name not in [each["name"] for each in status["workspaces"]]

        self.until(is_over)
        assert workspace.topic is None
        assert f"echo: one for {workspace.name}" in self.cluster.run("history", workspace.name).stdout

    def violations(self):
        seen = checker.observe(
            self.cluster, self.workspaces.values(), self.sent, self.kills, [("api", "web")], self.lives
        )
        return checker.violations(seen)

    def finish(self):
        self.until(lambda: self.crashed)
        bound = [each for each in self.workspaces.values() if each.process.running]
        for workspace in bound:
            self.say(workspace, f"last in {workspace.name}")
            self.until(lambda workspace=workspace: workspace.saying("echo: last"))
        assert self.violations() == []
        assert len(self.cluster.sim.topics(self.cluster.chat_id)) == len(bound)
