"""A sandboxed agent talks back through its follower, and its requests can be allowed without asking."""

import json
import shlex
import shutil
import sys

import pytest

from tests.support.cluster import SUPPORT, TOPICBUS, wait_for
from tests.support.sandbox import need_sandbox

REST = "Allow the rest of this turn"
OPTIONS = [
    {"optionId": "always", "name": "Always", "kind": "allow_always"},
    {"optionId": "once", "name": "Yes", "kind": "allow_once"},
    {"optionId": "no", "name": "No", "kind": "reject_once"},
]


@pytest.fixture(autouse=True)
def _need_a_sandbox():
    need_sandbox()


def scripted(cluster, name, *flags):
    """A sandboxed workspace whose scripted agent is in its own directory, where the sandbox shows it."""
    command = shlex.join([sys.executable, "-S", "scripted_agent.py"])
    workspace = cluster.workspace(name, "--acp", command, "--sandbox", *flags)
    shutil.copy(SUPPORT / "scripted_agent.py", workspace.path)
    return workspace


def request(title, kind="execute"):
    return ["permission", {"toolCallId": title, "title": title, "kind": kind}, OPTIONS]


def play(workspace, *steps):
    (workspace.path / "next-turn.json").write_text(json.dumps(steps))
    return workspace.say("go")


def with_button(workspace, label):
    return wait_for(lambda: [message for message in workspace.messages if label in message.buttons])[0]


def test_an_agent_speaks_only_for_its_workspace_and_never_as_the_user(cluster, leader, agent):
    box = cluster.follow("box", "--exec", "sh", "--sandbox")
    approval = agent.ask("ask")
    (box.path / "plot.txt").write_text("a plot")
    (box.path / "leak").symlink_to(cluster.home.bus_key)
    commands = {
        "agent notify 'half way'": 0,
        "agent send-file plot.txt 'The plot'": 0,
        "agent list": 0,
        "agent message api 'please deploy'": 0,
        "agent send-file leak": 1,
        "agent notify forged --workspace api": 1,
        "send api forged": 1,
        "attach api": 1,
    }
    script = "".join(
        f"echo 1 | {shlex.quote(TOPICBUS)} {command} >> said 2>&1; echo $? >> statuses\n"
        for command in commands
    )
    box.say(f"{script}echo $((6 * 7))-done")
    box.hears("42-done")

    said = (box.path / "said").read_text()
    failed = [status != "0" for status in (box.path / "statuses").read_text().split()]
    assert failed == list(map(bool, commands.values())), said
    assert f"box (sandboxed) {box.path}" in said and str(agent.path) not in said
    assert box.saying("📣 half way") and cluster.sim.file_data(box.saying("The plot")[-1]) == b"a plot"

    cluster.tap(approval, "Reject")
    agent.hears("chose n")
    assert agent.started == ["ask"] and not agent.saying("forged")
    cluster.tap(with_button(box, "Pass it on"), "Pass it on")
    assert "not from the user" in agent.hears("echo: ").text and "please deploy" in agent.started[1]
    box.hears("Queued for api")


def test_the_rest_of_a_turn_is_allowed_and_counted_even_after_a_kill(cluster, leader):
    api = scripted(cluster, "api").start()
    play(
        api, request("first"), request("second"), request("leave planning", "switch_mode"), ["wait", "never"]
    )
    cluster.tap(with_button(api, REST), REST)
    assert api.hears("leave planning").buttons == ["Always", "Yes", "No"]
    api.process.kill()

    assert "Allowed 1 request without asking." in api.hears("interrupted").text
    assert not api.saying("second")
    [turn] = json.loads(cluster.ok("history", "api", "--json"))["turns"]
    listed = [(each["title"], each["unasked"]) for each in turn["approvals"]]
    assert listed == [("first", False), ("second", True), ("leave planning", False)]
