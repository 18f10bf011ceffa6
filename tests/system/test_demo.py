"""`topicbus demo`. tests/external drives its page in a browser."""

import json
import os
import re
import signal
import urllib.request
from urllib.parse import urlencode

import psutil
import pytest

from tests.support.cluster import is_running
from topicbus.testing import wait_for


class Demo:
    """A running demo with one workspace, used only through its page and what it prints."""

    def __init__(self, cluster):
        (cluster.root / "shop").mkdir()
        self.process = cluster.spawn("demo", str(cluster.root / "shop"), TMPDIR=str(cluster.root))
        self.process.wait_for_log("Ctrl-C")
        self._url = re.search(r"Open (\S+)", self.process.log)[1]
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def _call(self, path, body=None):
        with self._opener.open(self._url + path, body) as response:
            return json.load(response)

    def ask(self, text, words):
        topic = self._call("state")["open"]
        self._call(
            "say", urlencode({"chat": topic["chat"], "thread": topic["thread"], "text": text}).encode()
        )

        def new_texts():
            messages = self._call("state")["open"]["messages"]
            return [m.get("text", "") for m in messages if m["id"] > topic["messages"][-1]["id"]]

        wait_for(lambda: any(words in text for text in new_texts()), found=lambda: f"{new_texts()}")

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)


@pytest.mark.long
def test_the_demo_checks_itself_without_the_user_s_settings(cluster):
    done = cluster.run("demo", "--check", TOPICBUS_OWNER="not even a number")

    assert done.returncode == 0, done.stderr
    assert "All 3 workspaces answered" in done.stdout
    assert cluster.sim.calls() == []


@pytest.mark.long
@pytest.mark.installed
def test_the_demo_outlives_any_kill_and_ctrl_c_leaves_nothing_behind(cluster):
    demo = Demo(cluster)
    invited = {role: int(pid) for pid, role in re.findall(r"(?m)^ *(\d+)  (.+)$", demo.process.log)}
    assert sorted(invited) == ["follower of shop", "leader", "standby", "supervisor"]

    demo.ask("kill leader", f"Killing the leader, pid {invited['leader']}")
    demo.process.wait_for_log(f"The leader (pid {invited['leader']}) was killed")
    demo.ask("kill agent", "The agent was killed")
    demo.ask("kill follower", "interrupted")

    demo.process.wait_for_log("Started a new follower")
    for child in psutil.Process(demo.process.pid).children():
        child.kill()
    demo.ask("help", "no model")

    os.kill(int(re.findall(r"new follower of shop: pid (\d+)", demo.process.log)[-1]), signal.SIGTERM)
    demo.process.wait_for_log("A prompt in its topic starts it again")
    demo.ask("list", "shop holds")

    children = demo.children()
    assert len(children) >= 4 and len(list(cluster.root.glob("topicbus-demo-*"))) == 1
    assert demo.process.stop(signal.SIGINT) == 0
    assert not any(is_running(child.pid) for child in children)
    assert not list(cluster.root.glob("topicbus-demo-*"))


@pytest.mark.long
@pytest.mark.installed
def test_the_processes_of_a_killed_demo_stop(cluster):
    demo = Demo(cluster)
    children = demo.children()
    assert len(children) == 4

    demo.process.kill()

    wait_for(lambda: not any(is_running(child.pid) for child in children))
