"""`topicbus restart` replaces the processes under `up`, and cuts nothing short."""

import fcntl
import importlib
import json
import os
import shutil
import signal
import socket
from pathlib import Path

import pytest

from tests.support.cluster import TOPICBUS, free_port, is_running, wait_for
from tests.support.machine import opened, set_up, start_up
from topicbus_shared.config.home import find_home
from topicbus_shared.process.supervisor_record import current_supervisor

PACKAGES = ("topicbus", "topicbus_protocol", "topicbus_shared", "topicbus_leader", "topicbus_follower")
# One start is slower than the leader's usual patience with a follower that is offline.
UPGRADE = """
import os, sys, time
os.environ["UPGRADED"] = "yes"
if any(word.endswith("/busy") for word in sys.argv):
    time.sleep(3.5)
"""


def configure(home, *names, first=""):
    home.state.mkdir(exist_ok=True)
    tables = [f'[[workspaces]]\npath = "~/{name}"\nhandler = "handlers:obey"\n' for name in names]
    home.config_file.write_text(first + "\n" + "".join(tables))


def install_a_copy(cluster):
    """Has the processes that are really started run a copy of the code, which the test may change."""
    site = cluster.root / "site"
    for package in PACKAGES:
        shutil.copytree(Path(importlib.import_module(package).__file__).parent, site / package)
    cluster.env["PYTHONPATH"] += f"{os.pathsep}{site}"
    return site


def append(path, text):
    path.write_text(path.read_text() + text)


def pids(cluster):
    status = cluster.status()
    return {"leader": status["leader"]["pid"]} | {each["name"]: each["pid"] for each in status["workspaces"]}


@pytest.mark.long
@pytest.mark.installed
def test_an_upgrade_with_work_open_cuts_nothing_short(cluster):
    site = install_a_copy(cluster)
    configure(cluster.home, "busy", "asking", "removed")
    busy, asking, removed, added = map(cluster.workspace, ("busy", "asking", "removed", "added"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := str(cluster.root / "notify"))
        systemd.settimeout(40)
        up = cluster.spawn("up", NOTIFY_SOCKET=address)
        assert systemd.recv(100) == b"READY=1"
        by_hand = cluster.follow("by-hand")
        held, waiting = busy.hold(), busy.queue("one", "two")
        approval = asking.ask("choose Yes No")
        removed.ask("hi")
        before = pids(cluster)
        assert cluster.status()["outdated"] == []

        append(site / "topicbus_follower/__init__.py", UPGRADE)
        configure(cluster.home, "busy", "asking", "added", first="max_slots = 9")
        shown = cluster.ok("status")
        assert "Older build: the supervisor, the leader, " in shown
        assert f"Older build: by-hand (pid {by_hand.process.pid}). Stop and start each by hand." in shown
        restart = cluster.spawn("restart")
        assert systemd.recv(100) == b"READY=1"

    for news in ("busy: waiting for a running turn", "asking: waiting for", "added: running"):
        restart.wait_for_log(news)
    wait_for(lambda: not is_running(before["removed"]) and not is_running(before["leader"]))
    assert "UPGRADED=yes" in added.ask("env").text
    waiting.append(busy.say("three"))
    assert restart.stop(signal.SIGINT) == 130 and "The restart goes on" in restart.log
    outdated = json.loads(cluster.ok("status", "--json"))["outdated"]
    assert {each["workspace"]: (each["pid"], each["supervised"]) for each in outdated} == {
        name: (before[name], name != "by-hand") for name in ("busy", "asking", "by-hand")
    }

    busy.release()
    assert [busy.reply_to(each).text for each in (held, *waiting)] == [
        f"echo: {text}" for text in ("hold", "one", "two", "three")
    ]
    assert busy.started == ["hold", "one", "two", "three"] and "UPGRADED=yes" in busy.ask("env").text
    assert not busy.saying("is offline")

    again = cluster.spawn("restart")  # The open approval holds up neither this one nor its leader.
    again.wait_for_log("asking: waiting for")
    cluster.user.tap(approval, "No")
    asking.hears("chose No")
    assert again.exit_status() == 0 and again.log.endswith("Done.\n")
    assert [each["workspace"] for each in json.loads(cluster.ok("status", "--json"))["outdated"]] == [
        "by-hand"
    ]
    assert f"[asking] Following {asking.path} as asking (pid {pids(cluster)['asking']})" in up.log
    assert up.log.count("[asking] Drained") == 1, "output from before the exec still arrives"
    assert "already running" in cluster.refused("up")

    up.kill()
    wait_for(lambda: [each.pid for each in cluster.descendants()] == [by_hand.process.pid])
    assert "is not running" in cluster.refused("restart")


@pytest.mark.long
def test_what_could_not_start_is_refused_before_anything_stops(cluster):
    site = install_a_copy(cluster)
    configure(cluster.home, "api")
    api, up = cluster.workspace("api"), cluster.spawn("up")
    api.ask("hi")
    before = pids(cluster)

    def refusal(**env):
        said = cluster.refused("restart", **env)
        assert "Nothing was restarted" in said
        return said

    configure(cluster.home, "api", first='activty = "off"')
    assert "Did you mean 'activity'?" in refusal()
    if cluster.home.store.exists():
        configure(cluster.home, "api", first='store = "postgresql://127.0.0.1:1/none"')
        assert "topicbus store copy" in refusal()
    configure(cluster.home, "apj")
    assert f"number 1 of {cluster.home.config_file}: There is no directory" in refusal()
    cluster.home.config_file.write_text('[[workspaces]]\npath = "~/api"\nexec = "echo \'unclosed"\n')
    assert "number 1 of" in refusal()
    configure(cluster.home, "api")
    append(site / "topicbus_leader/process/wiring.py", "import a_new_dependency\n")
    said = refusal(PYTHONPATH="")  # It is the supervisor's install that counts.
    assert "No module named 'a_new_dependency'" in said and "wiring.py" in said

    up.pause()
    first = cluster.spawn("restart")
    first.wait_for_log("Checking")
    assert "Another restart is under way" in cluster.refused("restart")
    up.resume()
    assert first.exit_status() == 1
    assert pids(cluster) == before and api.ask("again").text == "echo: again"


@pytest.mark.long
def test_a_new_leader_that_cannot_start_leaves_the_old_one_leading(cluster):
    site = install_a_copy(cluster)
    configure(cluster.home, "api")
    api, up = cluster.workspace("api"), cluster.spawn("up")
    api.ask("hi")
    before, broken = pids(cluster), cluster.root / "broken"
    broken.touch()
    fails = f"import os, sys\nif 'leader' in sys.argv and os.path.exists('{broken}'): sys.exit('No luck.')\n"
    append(site / "topicbus/__init__.py", fails)

    assert "The new leader failed, and `up` keeps trying to start it. No luck." in cluster.refused("restart")
    assert api.ask("again").text == "echo: again" and pids(cluster) == before

    broken.unlink()
    wait_for(lambda: not any(map(is_running, before.values())))
    assert api.ask("once more").text == "echo: once more"
    assert up.stop() == 0 and not cluster.descendants()


def test_a_leader_that_was_started_by_hand_is_not_replaced(cluster, leader):
    cluster.spawn("up").wait_until(lambda: current_supervisor(cluster.home), "its record")

    assert f"The leader (pid {leader.pid}) was not started by `topicbus up`" in cluster.refused("restart")
    assert leader.running


def test_an_up_that_writes_no_record_is_sent_no_signal(cluster):
    assert "is not running" in cluster.refused("restart")
    cluster.home.state.mkdir()
    with (cluster.home.state / "up.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "cannot restart in place" in cluster.refused("restart")


@pytest.mark.long
def test_an_agent_on_a_joined_machine_restarts_its_own_supervisor(cluster):
    site = install_a_copy(cluster)
    append(site / "topicbus/__init__.py", "# Another build.\n")
    cluster.configure(listen=f"127.0.0.1:{free_port()}")
    leader, api, far = cluster.lead(), cluster.join("api"), cluster.far("laptop")
    api.process.stop()
    configure(find_home(far), "api")
    cluster.spawn("up", **far)
    api.ask("hi")
    before = api.status["pid"]
    assert "Another build on laptop: api." in cluster.ok("status")  # This `up` is a fork of the tests' build.

    assert api.ask(f"sh {TOPICBUS} restart > restart.out").text == "done"
    said = (api.path / "restart.out").read_text()
    assert "Replaced the supervisor. " in said and "api: is replaced after its turn" in said
    wait_for(lambda: api.status["pid"] not in (None, before))
    assert api.ask("again").text == "echo: again" and leader.running
    wait_for(lambda: "Another build on laptop: the supervisor, api." in cluster.ok("status"))


@pytest.mark.long
def test_a_joined_machine_restarts_with_no_leader_in_reach(cluster):
    cluster.configure(listen=f"127.0.0.1:{free_port()}")
    leader, api, far = cluster.lead(), cluster.join("api"), cluster.far("laptop")
    api.process.stop()
    configure(find_home(far), "api")
    cluster.spawn("up", **far)
    api.ask("hi")
    leader.stop()

    assert "Replaced the supervisor" in cluster.ok("restart", "--no-wait", **far)
    cluster.lead()
    assert api.ask("again").text == "echo: again"


@pytest.mark.long
def test_a_workspace_that_the_chat_opened_is_replaced_too(cluster):
    env = set_up(cluster, "api")
    start_up(cluster, env)
    cluster.ok("workspace", "open", "code/api")
    api = opened(cluster, "api")
    api.ask("before")
    old_pid = api.status["pid"]

    said = cluster.ok("restart")

    assert f"api: running, pid {api.status['pid']}." in said and not is_running(old_pid)
    assert api.ask("after").text.startswith("echo: after") and not api.saying("offline")
