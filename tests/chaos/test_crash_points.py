"""A process dies on each side of every commit and outside call, and the promises still hold."""

import ast
import shutil
import signal
from collections import Counter, defaultdict
from pathlib import Path

import pytest

import topicbus_follower
import topicbus_leader
import topicbus_shared
from tests.chaos import checker
from tests.support.cluster import SCRIPTED, query, wait_for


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
        self.until(lambda: "Online in slot" in workspace.process.log and workspace.saying("slot"))
        return workspace

    def until(self, condition):
        def check():
            if self.armed and not self.crashed and self.armed.popen.poll() == -signal.SIGKILL:
                self.crashed = True
                self.kills[self.role] += 1
                self.lead() if self.role == "leader" else self.start(self.role)
            return condition()

        return wait_for(check)

    def say(self, workspace, text):
        self.sent[workspace.name].append(workspace.say(text))

    def hold(self, workspace, *waiting):
        self.say(workspace, "hold")
        self.until(lambda: workspace.started)
        for count, text in enumerate(waiting, 1):  # One at a time, so that each is a commit of its own.
            self.say(workspace, text)
            self.until(lambda count=count: query(workspace.journal, "SELECT count(*) FROM queue") > count)

    def violations(self):
        seen = checker.observe(
            self.cluster, self.workspaces.values(), self.sent, self.kills, [("api", "web")]
        )
        return checker.violations(seen)

    def finish(self):
        self.until(lambda: self.crashed)
        for workspace in self.workspaces.values():
            self.say(workspace, f"last in {workspace.name}")
            self.until(lambda workspace=workspace: workspace.saying("echo: last"))
        assert self.violations() == []
        assert len(self.cluster.sim.topics(self.cluster.chat_id)) == len(self.workspaces)


def prompts(rig, *runner):
    rig.lead()
    api = rig.follow("api", *runner)
    for text in ("one", "two" if runner else "long two", "three"):
        rig.say(api, text)


def agent(rig):
    prompts(rig, "--acp", SCRIPTED)


def flood(rig):
    rig.cluster.sim.fail("429", "sendMessage", when=lambda params: params["text"] == "echo: one")
    prompts(rig)


def approval(rig):
    rig.lead()
    api = rig.follow("api", "--acp", SCRIPTED)
    api.say("ask")
    if rig.role == "leader":
        rig.cluster.user.tap(rig.until(lambda: api.saying("Delete the build"))[0], "Reject")
        rig.until(lambda: api.saying("chose n") and api.saying("🚫 Reject"))
        assert len(api.saying("chose")) == 1
    else:
        rig.until(lambda: api.saying("interrupted"))
        assert not any(message.buttons for message in api.saying("Delete the build"))
    assert api.started == ["ask"]
    rig.until(lambda: rig.crashed)
    rig.finish = lambda: None  # The checker knows only echoes.


def live_move(rig):
    rig.lead()
    api, web = rig.follow("api"), rig.follow("web")
    rig.hold(api, "one", "two")
    api.say("/move web")
    rig.until(lambda: api.saying("Moved"))
    api.release()
    if rig.role != "api":  # A donor that comes back may start a prompt before it hears of the move.
        rig.until(lambda: web.started == ["one", "two"])


def dead_move(rig):
    rig.lead()
    api, web = rig.follow("api"), rig.follow("web")
    rig.hold(api, "one")
    api.process.kill()
    rig.kills["api"] += 1
    rig.say(api, "two")
    api.say("/move web")
    rig.until(lambda: web.started == ["one", "two"] and rig.crashed)
    rig.start("api")


def move_command(rig):
    rig.lead()
    api, web = rig.follow("api"), rig.follow("web")
    rig.hold(api, "one", "two")
    mover = rig.cluster.spawn("move", "api", "web")
    rig.until(lambda: not mover.running and web.started == ["one", "two"])
    assert (mover.exit_status(), mover.log) == (0, "Moved 2 waiting prompts from api to web.\n")
    api.release()


def offline(rig):
    rig.lead()
    api = rig.follow("api")
    api.process.stop()
    rig.say(api, "one")
    rig.until(lambda: api.saying("is offline"))
    rig.start("api")
    rig.until(lambda: api.saying("echo: one"))
    assert len([m for m in api.saying("is offline") if checker.REPEAT not in m.text]) <= 1


def parked(rig):
    rig.lead()
    api = rig.follow("api")
    rig.hold(api, "one")
    api.process.stop()
    rig.kills["api"] += 1
    shutil.rmtree(api.journal.parent)
    rig.start("api")
    rig.until(lambda: api.saying("Parked 1"))
    rig.until(lambda: rig.cluster.run("parked", "retry", "--all").returncode == 0)


def promotion(rig):
    rig.say(rig.follow("api", promote=True), "one")


def frozen(rig):
    rig.cluster.configure(frozen_after=2)
    leader = rig.cluster.lead()
    api = rig.follow("api", promote=True)
    leader.pause()
    rig.say(api, "one")


# A step with :N dies on its Nth pass, where the first would be the greeting's or a lesser report's.
PLAN = [
    (prompts, "leader", "epoch.begin getMe bot.identify getUpdates updates.store updates.store:2"),
    (prompts, "leader", "workspace.admit workspace.register topic.begin createForumTopic topic.end"),
    (prompts, "leader", "send.begin:4 sendMessage:4 send.end:4 reports.take deliveries.prune"),
    (prompts, "api", "journal.claim journal.position journal.rejoin deliveries.admit turn.interrupt"),
    (prompts, "api", "turn.start agent.prompt turn.end reports.prune agent.end"),
    (agent, "api", "agent.spawn session.save"),
    (flood, "leader", "flood.wait"),
    (approval, "leader", "answerCallbackQuery editMessageText edit.end"),
    (approval, "api", "turn.report"),
    (live_move, "leader", "reports.take:2"),
    (live_move, "api", "deliveries.admit:4"),
    (live_move, "web", "deliveries.admit"),
    (
        dead_move,
        "leader",
        "agent.end recovery.begin recovery.rejoin recovery.admit recovery.prune recovery.end",
    ),
    (move_command, "leader", "move.begin"),
    (offline, "leader", "workspace.leave offline.tell"),
    (parked, "leader", "parked.resolve"),
    (promotion, "api", "leader.spawn"),
    (frozen, "api", "leader.kill"),
]
CASES = [
    pytest.param(scenario, role, point, id=f"{scenario.__name__}-{role}-{point}")
    for scenario, role, steps in PLAN
    for name, colon, count in (step.partition(":") for step in steps.split())
    for point in (f"{name}:before{colon}{count}", f"{name}:after{colon}{count}")
]


@pytest.mark.parametrize(("scenario", "role", "point"), CASES)
def test_dying_at(cluster, scenario, role, point):
    rig = Rig(cluster, role, point)
    scenario(rig)
    rig.finish()
    assert rig.crashed


def test_every_crash_point_in_the_source_is_planned():
    named = set()
    for package in (topicbus_shared, topicbus_leader, topicbus_follower):
        for file in Path(package.__file__).parent.rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text())):
                match node:
                    case ast.Call(
                        ast.Attribute(attr="write" | "submit" | "call"), [ast.Constant(str(step)), *_]
                    ):
                        named.add(step)
                    case ast.Call(ast.Name("crash_point"), [ast.Constant(str(step)), *_]):
                        named.add(step)

    assert named == {step.partition(":")[0] for _, _, steps in PLAN for step in steps.split()}
